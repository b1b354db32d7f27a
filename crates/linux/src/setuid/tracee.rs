//! A traced child that has executed a program, and has yet to run any of it.

use std::io;

use rustix::process::{Pid, Signal, WaitOptions};

use crate::result::check;

const WORD: u64 = 8;

pub struct Tracee {
    pid: Pid,
    registers: libc::user_regs_struct,
}

/// The child's side of [`Tracee::at_its_start`]. If its parent dies first, the trap ends it. Afterwards the kernel does.
pub fn wait_for_tracer() -> io::Result<()> {
    // SAFETY: this request takes no pointer.
    check(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) })?;
    Ok(rustix::process::kill_process(rustix::process::getpid(), Signal::TRAP)?)
}

impl Tracee {
    /// Waits for the stop that follows `execve`. A child that exits first gives its `errno` as its status.
    pub fn at_its_start(pid: Pid) -> io::Result<Self> {
        wait_for_trap(pid)?;
        // Without this, our death would let it run on as root.
        let options = libc::c_long::from(libc::PTRACE_O_EXITKILL);
        // SAFETY: this request takes no pointer.
        check(unsafe { libc::ptrace(libc::PTRACE_SETOPTIONS, pid.as_raw_pid(), 0_usize, options) })?;
        resume(pid, libc::PTRACE_CONT)?;
        wait_for_trap(pid)?;
        Ok(Self { pid, registers: read_registers(pid)? })
    }

    /// Changes entries of the auxiliary vector, all of which must be there.
    pub fn set_auxiliary(&self, entries: &[(u64, u32)]) -> io::Result<()> {
        // The stack holds the count of the arguments, the arguments and a null, then the variables and a null.
        let stack = processor::stack(&self.registers);
        let mut place = stack + (self.word(stack)? + 2) * WORD;
        while self.word(place)? != 0 {
            place += WORD;
        }
        let mut missing = entries.len();
        for entry in (place + WORD..).step_by(2 * size_of::<u64>()) {
            let key = self.word(entry)?;
            if key == libc::AT_NULL {
                break;
            }
            if let Some((_, value)) = entries.iter().find(|(wanted, _)| *wanted == key) {
                self.set_word(entry + WORD, u64::from(*value))?;
                missing -= 1;
            }
        }
        if missing == 0 { Ok(()) } else { Err(io::Error::other("its auxiliary vector is incomplete")) }
    }

    /// Has the child make a system call, and leaves its code and registers as they were.
    pub fn call(&self, number: libc::c_long, arguments: [u32; 3]) -> io::Result<()> {
        let next = processor::next_instruction(&self.registers);
        let original = self.word(next)?;
        self.set_word(next, u64::from_ne_bytes(processor::CALL_AND_TRAP))?;
        write_registers(
            self.pid,
            processor::calling(self.registers, number.cast_unsigned(), arguments.map(u64::from)),
        )?;
        resume(self.pid, libc::PTRACE_CONT)?;
        wait_for_trap(self.pid)?;
        let result = processor::result(&read_registers(self.pid)?);
        self.set_word(next, original)?;
        write_registers(self.pid, self.registers)?;
        if result == 0 { Ok(()) } else { Err(io::Error::other("it could not be given its ids")) }
    }

    pub fn release(self) -> io::Result<()> {
        resume(self.pid, libc::PTRACE_DETACH)
    }

    fn word(&self, address: u64) -> io::Result<u64> {
        let (pid, mut word) = (self.pid.as_raw_pid(), 0_u64);
        // SAFETY: the kernel writes one word.
        check(unsafe {
            libc::syscall(libc::SYS_ptrace, libc::PTRACE_PEEKDATA, pid, address, &raw mut word)
        })?;
        Ok(word)
    }

    fn set_word(&self, address: u64, word: u64) -> io::Result<()> {
        // SAFETY: the address is in the child's memory.
        check(unsafe { libc::ptrace(libc::PTRACE_POKEDATA, self.pid.as_raw_pid(), address, word) }).map(drop)
    }
}

fn wait_for_trap(pid: Pid) -> io::Result<()> {
    let status = rustix::process::waitpid(Some(pid), WaitOptions::empty())?.map(|(_, status)| status);
    match status.map(|status| (status.stopping_signal(), status.exit_status())) {
        Some((Some(libc::SIGTRAP), _)) => Ok(()),
        Some((_, Some(errno))) => Err(io::Error::from_raw_os_error(errno)),
        _ => Err(io::Error::other("a signal interrupted its start")),
    }
}

fn resume(pid: Pid, request: libc::c_uint) -> io::Result<()> {
    // SAFETY: these requests take no pointer.
    check(unsafe { libc::ptrace(request, pid.as_raw_pid(), 0_usize, 0_usize) }).map(drop)
}

fn read_registers(pid: Pid) -> io::Result<libc::user_regs_struct> {
    // SAFETY: the structure holds only integers.
    transfer_registers(pid, libc::PTRACE_GETREGSET, unsafe { std::mem::zeroed() })
}

fn write_registers(pid: Pid, registers: libc::user_regs_struct) -> io::Result<()> {
    transfer_registers(pid, libc::PTRACE_SETREGSET, registers).map(drop)
}

fn transfer_registers(
    pid: Pid,
    request: libc::c_uint,
    mut registers: libc::user_regs_struct,
) -> io::Result<libc::user_regs_struct> {
    let mut buffer = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size_of_val(&registers) };
    // SAFETY: the kernel reads or writes no more than the buffer's length.
    check(unsafe {
        libc::ptrace(request, pid.as_raw_pid(), libc::c_long::from(libc::NT_PRSTATUS), &raw mut buffer)
    })?;
    Ok(registers)
}

#[cfg(target_arch = "x86_64")]
mod processor {
    use libc::user_regs_struct as Registers;

    /// `syscall`, `int3`.
    pub const CALL_AND_TRAP: [u8; 8] = [0x0f, 0x05, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc, 0xcc];

    pub fn stack(registers: &Registers) -> u64 {
        registers.rsp
    }

    pub fn next_instruction(registers: &Registers) -> u64 {
        registers.rip
    }

    pub fn calling(registers: Registers, rax: u64, [rdi, rsi, rdx]: [u64; 3]) -> Registers {
        Registers { rax, rdi, rsi, rdx, ..registers }
    }

    pub fn result(registers: &Registers) -> u64 {
        registers.rax
    }
}

#[cfg(target_arch = "aarch64")]
mod processor {
    use libc::user_regs_struct as Registers;

    /// `svc 0`, `brk 0`.
    pub const CALL_AND_TRAP: [u8; 8] = [0x01, 0x00, 0x00, 0xd4, 0x00, 0x00, 0x20, 0xd4];

    pub fn stack(registers: &Registers) -> u64 {
        registers.sp
    }

    pub fn next_instruction(registers: &Registers) -> u64 {
        registers.pc
    }

    pub fn calling(mut registers: Registers, number: u64, arguments: [u64; 3]) -> Registers {
        registers.regs[..3].copy_from_slice(&arguments);
        registers.regs[8] = number;
        registers
    }

    pub fn result(registers: &Registers) -> u64 {
        registers.regs[0]
    }
}
