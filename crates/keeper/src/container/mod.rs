//! Containers: namespaces, a private id range and a seccomp filter on the host's kernel. Every sandbox,
//! every tool and every other engine's jail is one.
//!
//! The process that becomes PID 1 builds its surroundings with the host's capabilities, and enters
//! its user namespace last. So the host owns every other namespace, and no capability that the guest
//! has, or gains, applies to its mounts, its network or its host name. An engine that confines its guest itself
//! can [ask for exceptions](crate::engines::Confinement).

mod apparmor;
mod drives;
mod files;
mod identity;
mod processors;
mod restrictions;
mod root;
mod sensors;
pub mod standby;
mod system;
mod underlay;
mod views;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use forkyard_linux::process::{self, ForkOptions};
use forkyard_linux::seccomp::Instruction;
use forkyard_protocol::agent::{CgroupLayout, INVOCATION_VARIABLE, Invocation};

use forkyard_protocol::storage::DriveMount;
use forkyard_protocol::{HOSTNAME, datagram};

use rustix::mount::MountPropagationFlags;
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use self::apparmor::AppArmor;
use self::files::MountedFiles;
use self::identity::GuestNamespaces;
use self::processors::{HostProcessors, Processors};
use self::root::OverlayUser;
use self::sensors::{GatheredSensors, GatheredVolumes, Inheritance};
use crate::cgroup::{SlotGroup, SlotPlace};
use crate::engines::{Confinement, HostEngine, StartFacts};
use crate::error::{ErrorContext, Result, other};
use crate::executable::AgentFiles;
use crate::plan::{LaunchPlan, SandboxRoot, SlotJob};
use crate::seccomp::Profile;
use crate::{host, ids, mounts, network, report};

const CHILD: &str = "the sandbox";
/// Above every descriptor that the agent is given.
const REPORT_DESCRIPTOR: i32 = 128;

pub struct ContainerLauncher {
    executables: AgentFiles,
    filters: BTreeMap<Profile, Vec<Instruction>>,
    processors: HostProcessors,
    apparmor: AppArmor,
    cgroups: CgroupLayout,
}

/// What PID 1 is started as.
enum InitRole<'a> {
    Sandbox(&'a dyn HostEngine, &'a [DriveMount], GatheredSensors),
    Tool(Invocation),
}

impl ContainerLauncher {
    pub fn new(executables: AgentFiles, cgroups: CgroupLayout) -> Result<Self> {
        mounts::make_mount_points()?;
        standby::make_empty_root()?;
        Ok(Self {
            executables,
            filters: Profile::ALL.map(|profile| (profile, profile.compile(cgroups.clone_pass()))).into(),
            processors: HostProcessors::read()?,
            apparmor: AppArmor::prepare()?,
            cgroups,
        })
    }

    /// Whether the slot's agent is alive, and held as a new one would be.
    pub fn is_confined(&self, group: SlotGroup<'_>, confinement: &Confinement) -> bool {
        let ask = |agent| self.apparmor.still_confines(&agent, confinement.apparmor_profile);
        group.open_agent().and_then(ask).unwrap_or(false)
    }

    /// Runs in the child, and returns only if a step fails.
    fn become_agent(
        &self,
        plan: &LaunchPlan<'_>,
        identity: &GuestNamespaces,
        parent: &OwnedFd,
    ) -> Result<Infallible> {
        let confinement = plan.confinement();
        restrictions::reset_process()?;
        self.apparmor.confine_on_exec(confinement.apparmor_profile)?;
        rustix::system::sethostname(HOSTNAME.as_bytes()).step("set the host name")?;
        rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .step("make the mounts private")?;
        let processors = self.processors.choose(plan)?;
        let (role, mut descriptors) = self.enter_root(plan, identity, &processors)?;
        descriptors.extend(enter_network(parent)?);
        plan.engine().map_or(Ok(()), HostEngine::finish_network)?;
        processors.set_affinity()?;
        identity.enter()?;
        // Installing a filter takes a capability that the next step drops. The alternative,
        // `no_new_privs`, would break `sudo`.
        let mut inheritance = Inheritance(descriptors);
        let invocation = self.install_filter(plan, role, &mut inheritance)?;
        if !confinement.keeps_capabilities {
            restrictions::drop_capabilities()?;
        }

        let AgentFiles { agent, monitor } = &self.executables;
        let executable = if confinement.reads_itself { monitor } else { agent };
        let invocation = serde_json::to_string(&invocation).step("encode the invocation")?;
        let variable =
            CString::new(format!("{INVOCATION_VARIABLE}={invocation}")).step("encode the invocation")?;
        let descriptors: Vec<_> = inheritance.0.iter().map(AsFd::as_fd).collect();
        report::send(parent, &Ok(()));
        process::execute(executable.as_fd(), c"forkyard-agent", &variable, &descriptors)
            .step("execute the agent")
    }

    /// Enters the job's root, and returns what the agent starts with.
    fn enter_root<'a>(
        &self,
        plan: &LaunchPlan<'a>,
        identity: &GuestNamespaces,
        processors: &Processors<'_>,
    ) -> Result<(InitRole<'a>, Vec<OwnedFd>)> {
        let copy = |descriptor: BorrowedFd<'_>| descriptor.try_clone_to_owned().step("copy a descriptor");
        let users = identity.id_mapping();
        match &plan.job {
            SlotJob::Serve { root, forecast, listeners, engine, .. } => {
                let is_agent = engine.confinement().place == SlotPlace::Agent;
                let mut lent = if is_agent { lend_cgroups(plan)? } else { Vec::new() };

                ids::assume_with_capabilities(plan.ids.root)?;
                let (guest, drives, detached, volumes) = match root {
                    SandboxRoot::Files(files) => {
                        let MountedFiles { root, drives, sensors } =
                            MountedFiles::new(files, engine.underlay(), users)?;
                        (root, files.drives, drives, GatheredVolumes::Mounted(sensors))
                    }
                    SandboxRoot::Standby(handover) => (
                        standby::mount_empty_root()?,
                        &[][..],
                        Vec::new(),
                        GatheredVolumes::Awaited(copy(*handover)?),
                    ),
                };
                let mut sensors = GatheredSensors::new(copy(*forecast)?, volumes);
                lent.extend(engine.open_disk_files()?);
                let (root, guest_root) = engine.build_root(guest)?;
                let figures = system::mount(&root, plan.limits, processors, plan.ids.root)?;
                if is_agent {
                    sensors.add_system(plan, processors, figures)?;
                }

                mounts::enter_root(root)?;
                detached.into_iter().try_for_each(|drive| drive.attach(guest_root))?;
                system::hide_host()?;

                let null = host::open_null()?;
                let first = [null.as_fd(); 3].into_iter().chain(listeners.iter().map(AsFd::as_fd));
                let descriptors = first.map(copy).chain(lent.into_iter().map(Ok));
                Ok((InitRole::Sandbox(*engine, drives, sensors), descriptors.collect::<Result<_>>()?))
            }
            SlotJob::Fill { invocation, volume, image, stream } => {
                let descriptors = vec![copy(*stream)?, copy(*stream)?, host::open_null()?.into()];
                let root = match image {
                    Some(image) => {
                        ids::assume_with_capabilities(plan.ids.root)?;
                        let root = root::overlay(image, volume, OverlayUser::Tool, users)?;
                        mounts::restrict(&root, mounts::INERT).map(|()| root)?
                    }
                    None => root::data(volume, users)?,
                };
                mounts::enter_root(root)?;
                Ok((InitRole::Tool(invocation.clone()), descriptors))
            }
            SlotJob::Inspect { views, stream } => {
                let (invocation, descriptors) = views::enter(views, *stream, plan.ids, users)?;
                Ok((InitRole::Tool(invocation), descriptors))
            }
        }
    }

    /// From then on a sandbox's supervised calls wait for its PID 1.
    fn install_filter(
        &self,
        plan: &LaunchPlan<'_>,
        role: InitRole<'_>,
        inheritance: &mut Inheritance,
    ) -> Result<Invocation> {
        let (filter, step) = (&self.filters[&plan.filter()], "install the seccomp filter");
        match role {
            InitRole::Sandbox(engine, drives, sensors) => {
                let listener = forkyard_linux::seccomp::install_with_listener(filter).step(step)?;
                let sensors = sensors.hand_over(listener, inheritance);
                let LaunchPlan { slot, limits, .. } = *plan;
                let restores = plan.files().is_some_and(|files| files.restores);
                Ok(engine.invocation(StartFacts {
                    slot,
                    limits,
                    drives,
                    cgroups: self.cgroups,
                    sensors,
                    restores,
                }))
            }
            InitRole::Tool(invocation) => {
                forkyard_linux::seccomp::install(filter).step(step).map(|()| invocation)
            }
        }
    }

    /// Returns once the agent's executable is running. After a failure the caller halts the slot.
    ///
    /// The calling process may be left in the guest's network namespace.
    pub fn start(&self, plan: &LaunchPlan<'_>) -> Result<()> {
        let limits = plan.engine().map_or(plan.limits, |engine| engine.host_limits(plan.limits));
        plan.group.limit(limits)?;
        let identity =
            GuestNamespaces::create(plan, || plan.files().map_or(Ok(()), |files| (files.make_disk)()))?;
        let place = plan.confinement().place;
        plan.group.divide(limits)?;
        if place == SlotPlace::Agent {
            plan.group.delegate(limits, plan.ids.root)?;
        }

        let (ours, low) = datagram::pair().step("make a socket")?;
        let theirs = rustix::io::fcntl_dupfd_cloexec(low, REPORT_DESCRIPTOR).step("make a socket")?;
        let namespaces =
            UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
        let options = ForkOptions {
            namespaces: Some(namespaces),
            closed: Some(ours.as_fd()),
            ..ForkOptions::default()
        };
        let identity = &identity;
        plan.group.fork(place, options, move |placed| {
            report::send(&theirs, &placed.and_then(|()| self.become_agent(plan, identity, &theirs)));
        })?;

        // The network takes as long to make as the child's mounts, so the two are made side by side.
        let network = make_network(plan, identity)?;
        // If the child has failed already, its report says why.
        let _ = datagram::send(&ours, &(), &network.iter().map(AsFd::as_fd).collect::<Vec<_>>());

        // The child reports once that it is ready. Then either `exec` closes the socket, or it says why not.
        report::receive(&ours, CHILD)?;
        report::next(&ours, CHILD)?.unwrap_or(Ok(()))
    }
}

/// The directories in which an agent makes its commands' cgroups.
fn lend_cgroups(plan: &LaunchPlan<'_>) -> Result<Vec<OwnedFd>> {
    // Each is the root of a mount of its own, so `..` leads nowhere.
    plan.group.work_directories().iter().map(mounts::copy).collect()
}

/// Moves the caller into the job's new network namespace, and opens it. Any devices for the job come first.
fn make_network(plan: &LaunchPlan<'_>, identity: &GuestNamespaces) -> Result<Vec<OwnedFd>> {
    let mut descriptors = match plan.job {
        SlotJob::Serve { engine, network, .. } => engine.connect(network, plan.slot, identity.network())?,
        SlotJob::Fill { .. } | SlotJob::Inspect { .. } => {
            network::enter_empty().map(|()| Vec::new()).step("make an empty network")?
        }
    };
    descriptors.push(File::open("/proc/self/ns/net").step("open the network namespace")?.into());
    Ok(descriptors)
}

/// Returns the job's devices.
fn enter_network(parent: &OwnedFd) -> Result<Vec<OwnedFd>> {
    let sent = datagram::receive(parent).step("receive the network namespace")?;
    let mut descriptors = sent.map(|sent| sent.descriptors).unwrap_or_default();
    let namespace = descriptors.pop().ok_or_else(|| other("the launch was abandoned"))?;
    rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
        .step("enter the network namespace")?;
    Ok(descriptors)
}
