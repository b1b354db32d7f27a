//! The agent of a container, which runs on the host's kernel and so also answers for the sandbox's sizes.

use std::io;
use std::sync::Arc;

use forkyard_protocol::agent::CgroupLayout;
use forkyard_protocol::sensors::Sensors;

use crate::engine::EngineProfile;
use crate::figures::Figures;
use crate::process::Processes;
use crate::{server, supervisor};

pub async fn serve(cgroups: CgroupLayout, sensors: &Sensors) -> io::Result<()> {
    let figures = sensors.system.as_ref().map(Figures::inherit).transpose()?;
    supervisor::start(sensors, figures.as_ref().map(|figures| Arc::clone(&figures.memory)))?;
    let listener = server::inherit_listener()?;
    server::serve_socket(listener, Processes::start(&EngineProfile::LINUX, cgroups, figures)?).await
}
