//! The interpreters and virtual machines that the tests and benchmarks profile.

use std::path::PathBuf;

use anyhow::Result;
use fs_err as fs;

use crate::install;

#[derive(Clone, Copy)]
pub struct Runtime {
    /// On conda-forge.
    package: &'static str,
    program: &'static str,
    /// Oldest first.
    versions: &'static [&'static str],
    /// One that the profiler must refuse.
    unsupported: &'static str,
    /// Debian's own build, in a guest. `ARCH` stands for Debian's name of the architecture.
    in_guest: &'static str,
}

pub const PYTHON: Runtime = Runtime {
    package: "python",
    program: "python3",
    versions: &["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"],
    unsupported: "3.9",
    in_guest: "/usr/bin/python3",
};

pub const JAVA: Runtime = Runtime {
    package: "openjdk",
    program: "java",
    versions: &["11", "17", "21", "25"],
    unsupported: "8",
    in_guest: "/usr/lib/jvm/java-21-openjdk-ARCH/bin/java",
};

pub const NODE: Runtime = Runtime {
    package: "nodejs",
    program: "node",
    versions: &["20", "22", "24", "26"],
    unsupported: "18",
    in_guest: "/usr/bin/node",
};

pub const PY_SPY: &str = "py-spy=0.4.2";

const ALL: [Runtime; 3] = [PYTHON, JAVA, NODE];

#[derive(Clone, Copy, PartialEq)]
pub enum Versions {
    OldestAndNewest,
    All,
}

impl Runtime {
    /// Returns its executable.
    pub fn install(self, version: &str) -> Result<PathBuf> {
        let name = format!("runtimes/{}-{version}", self.package);
        let prefix = install::conda_environment(&name, &[&format!("{}={version}", self.package)])?;
        Ok(prefix.join("bin").join(self.program))
    }

    /// The tests tell it from the others by the name of this link.
    fn install_unsupported(self) -> Result<PathBuf> {
        let program = self.install(self.unsupported)?;
        let link = program.with_file_name(format!("unsupported-{}", self.program));
        if !link.exists() {
            fs::os::unix::fs::symlink(program, &link)?;
        }
        Ok(link)
    }
}

/// Returns their executables.
pub fn install_supported(wanted: Versions) -> Result<Vec<PathBuf>> {
    let mut programs = Vec::new();
    for runtime in ALL {
        let last = runtime.versions.len() - 1;
        for (n, version) in runtime.versions.iter().enumerate() {
            if wanted == Versions::All || n == 0 || n == last {
                programs.push(runtime.install(version)?);
            }
        }
    }
    Ok(programs)
}

/// The executables for the tests on the host.
pub fn install_for_tests(wanted: Versions) -> Result<Vec<PathBuf>> {
    let mut programs = install_supported(wanted)?;
    for runtime in ALL {
        programs.push(runtime.install_unsupported()?);
    }
    let django = install::conda_environment("django", &["python=3.13", "django=5", PY_SPY])?;
    programs.push(django.join("bin/py-spy"));
    if wanted == Versions::All {
        let name = "runtimes/python-free-threaded";
        let prefix = install::conda_environment(name, &["python-freethreading=3.14"])?;
        programs.push(prefix.join("bin/python3"));
    }
    Ok(programs)
}

pub fn in_guest(debian_arch: &str) -> String {
    ALL.map(|runtime| runtime.in_guest.replace("ARCH", debian_arch))
        .join(":")
}
