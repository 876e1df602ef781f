//! Starting the command as its user would have.

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus};

use rustix::process::Rlimit;

use crate::sys::{self, Account};

/// The user who called sudo, if that is how we became root.
pub fn sudo_caller() -> Option<Account> {
    let number = |name| env::var(name).ok()?.parse().ok();
    let (uid, gid) = (number("SUDO_UID")?, number("SUDO_GID")?);
    let name = env::var("SUDO_USER").unwrap_or_default();
    (uid != 0 && rustix::process::geteuid().is_root()).then(|| Account::look_up(&name, uid, gid))
}

pub struct Launcher(Command);

impl Launcher {
    /// When the profile goes to standard output, the command's output goes to standard error.
    /// The command calls `announce` with its PID, which must neither allocate nor lock.
    pub fn new(
        words: &[OsString],
        account: Option<Account>,
        descriptors: Rlimit,
        announce: impl Fn(u32) + Send + Sync + 'static,
        spares_stdout: bool,
    ) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        if spares_stdout {
            command.stdout(io::stderr());
        }
        if let Some(account) = &account {
            let name = env::var_os("SUDO_USER");
            let own = [("USER", &name), ("LOGNAME", &name), ("HOME", &account.home)];
            command.envs(
                own.into_iter()
                    .filter_map(|(key, value)| Some((key, value.as_ref()?))),
            );
            for key in [
                "SUDO_USER",
                "SUDO_UID",
                "SUDO_GID",
                "SUDO_COMMAND",
                "SUDO_HOME",
            ] {
                command.env_remove(key);
            }
        }
        sys::before_exec(&mut command, descriptors, account, announce);
        Self(command)
    }

    /// If the command cannot be started, says why and returns a shell's exit status for that.
    pub fn launch(&mut self) -> Result<Child, ExitCode> {
        self.0.spawn().map_err(|error| {
            let program = self.0.get_program();
            let is_missing = error.kind() == ErrorKind::NotFound;
            let remedy = match is_missing && !program.as_encoded_bytes().contains(&b'/') {
                true => ". Give its path: sudo may have replaced your PATH",
                false => "",
            };
            log::error!("cannot run {}: {error}{remedy}", program.display());
            ExitCode::from(if is_missing { 127 } else { 126 })
        })
    }
}

/// As a shell gives it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.unwrap_or(1) as u8)
}
