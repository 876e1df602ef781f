//! The programs that are profiled. Each run gets a new process.

use std::fmt::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use fs_err as fs;

use crate::command::{Background, CommandExt};
use crate::runtimes::{self, Runtime};
use crate::{install, paths};

/// Long enough for a program to load its libraries and get to work.
const WARM_UP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    /// clang compiling a long C++ file
    Clang,
    /// Redis under redis-benchmark
    Redis,
    /// xz -9 on an endless stream
    Xz,
    /// SQLite sorting and grouping
    Sqlite,
    /// Perl matching patterns and filling hashes
    Perl,
    /// CPython parsing a module and writing it out again, without end
    Python,
    /// javac, run again and again in one JVM
    Java,
    /// The TypeScript compiler, run again and again in one Node.js
    Node,
}

const SQLITE_WORK: &str = "with recursive rounds(n) as (select 1 union all select n + 1 from rounds) \
    select max((with recursive words(k) as (select n union all select k + 1 from words limit 50000) \
    select count(*) from (select printf('%x', k * k % 9973) as word from words group by word order by sum(k)))) \
    from rounds";
const PERL_WORK: &str = r"while (1) { my %seen; $seen{$_}++ for join(' ', map { rand } 1..5000) =~ /(\d{3})/g;
    my @sorted = sort { $seen{$a} <=> $seen{$b} } keys %seen }";
const PYTHON_WORK: &str = "import ast, inspect, typing\nsource = inspect.getsource(typing)\n\
                           while True: ast.unparse(ast.parse(source))";
const NODE_WORK: &str = "const ts = require(process.argv[1]);\
    for (;;) ts.getPreEmitDiagnostics(ts.createProgram([process.argv[1] + '/lib/typescript.d.ts'], {}))";

/// The process to profile comes last, so that those that keep it busy are stopped first.
pub struct Running(pub Vec<Background>);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0[self.0.len() - 1].id()
    }

    pub fn pids(&self) -> Vec<u32> {
        self.0.iter().map(|process| process.id()).collect()
    }

    pub fn check_alive(&mut self) -> Result<()> {
        for process in &mut self.0 {
            if let Some(status) = process.try_wait()? {
                bail!("the workload ended before the profiler did ({status})");
            }
        }
        Ok(())
    }
}

impl Workload {
    /// Those whose stacks are replayed by the benchmarks of the interfaces and of a fleet.
    pub const REPLAYED: [Self; 6] = [
        Self::Clang,
        Self::Redis,
        Self::Xz,
        Self::Python,
        Self::Java,
        Self::Node,
    ];

    pub fn install(self) -> Result<()> {
        match self {
            Self::Clang => install::packages(&["clang", "g++"]),
            Self::Redis => install::redis_server(),
            Self::Xz => install::packages(&["xz-utils"]),
            Self::Sqlite => install::packages(&["sqlite3"]),
            Self::Perl => install::packages(&["perl"]),
            Self::Python | Self::Java => self.program().map(drop),
            Self::Node => self.program().and(typescript()).map(drop),
        }
    }

    pub fn runtime(self) -> Option<(Runtime, &'static str)> {
        match self {
            Self::Python => Some((runtimes::PYTHON, "3.13")),
            Self::Java => Some((runtimes::JAVA, "21")),
            Self::Node => Some((runtimes::NODE, "24")),
            _ => None,
        }
    }

    fn program(self) -> Result<PathBuf> {
        Ok(match (self, self.runtime()) {
            (_, Some((runtime, version))) => runtime.install(version)?,
            (Self::Clang, _) => "clang++".into(),
            (Self::Redis, _) => "redis-server".into(),
            (Self::Sqlite, _) => "sqlite3".into(),
            (Self::Perl, _) => "perl".into(),
            _ => "xz".into(),
        })
    }

    /// The program's name and release.
    pub fn version(self) -> Result<String> {
        let words: &[&str] = match self {
            Self::Perl => &["-e", "print $^V"],
            _ => &["--version"],
        };
        let banner = Command::new(self.program()?).args(words).read()?;
        let mut words = banner.trim_start_matches('v').split(['=', ' ', '\n']);
        let release = words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        Ok(format!("{self} {}", release.unwrap_or(&banner)))
    }

    /// Starts work that outlasts `duration`, with its files in `folder`.
    pub fn start(self, duration: Duration, folder: &Path) -> Result<Running> {
        let mut target = Command::new(self.program()?);
        target.current_dir(folder).stdout(Stdio::null());
        let processes = match self {
            Self::Clang => {
                const FUNCTIONS_A_SECOND: u64 = 30;
                const SPARE_SECONDS: u64 = 10;
                let functions = (duration.as_secs() + SPARE_SECONDS) * FUNCTIONS_A_SECOND;
                fs::write(folder.join("long.cpp"), cpp_source(functions))?;
                // Without the last flag, the driver may leave the work to a child.
                target.args(["-O2", "-c", "long.cpp", "-fintegrated-cc1"]);
                vec![target.start()?]
            }
            Self::Redis => {
                let port = free_port()?.to_string();
                target.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]);
                let server = target.start()?;
                sleep(WARM_UP);
                let load = Command::new("redis-benchmark")
                    .args(["-h", "127.0.0.1", "-p", &port])
                    .args(["-l", "-n", "50000", "-r", "10000", "-P", "16"])
                    .args(["-t", "set,get,incr,sadd,hset,zadd"])
                    .stdout(Stdio::null())
                    .start()?;
                vec![load, server]
            }
            Self::Xz => {
                let mut seq = Command::new("seq");
                let mut numbers = seq.arg("inf").stdout(Stdio::piped()).start()?;
                let input = numbers.stdout.take().expect("it is piped");
                vec![numbers, target.args(["-9", "-T1"]).stdin(input).start()?]
            }
            Self::Sqlite => vec![target.args([":memory:", SQLITE_WORK]).start()?],
            Self::Perl => vec![target.args(["-e", PERL_WORK]).start()?],
            Self::Python => vec![target.args(["-c", PYTHON_WORK]).start()?],
            Self::Java => {
                fs::write(folder.join("Compile.java"), include_str!("Compile.java"))?;
                vec![target.arg("Compile.java").start()?]
            }
            Self::Node => vec![target.args(["-e", NODE_WORK]).arg(typescript()?).start()?],
        };
        sleep(WARM_UP);
        let mut running = Running(processes);
        running.check_alive()?;
        Ok(running)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Clang => "clang",
            Self::Redis => "Redis",
            Self::Xz => "xz",
            Self::Sqlite => "SQLite",
            Self::Perl => "Perl",
            Self::Python => "Python",
            Self::Java => "Java",
            Self::Node => "Node.js",
        })
    }
}

fn typescript() -> Result<PathBuf> {
    let folder = paths::cached("typescript", |folder| {
        let mut npm = Command::new("npm");
        npm.args([
            "install",
            "--ignore-scripts",
            "--silent",
            "typescript@5.9",
            "--prefix",
        ]);
        npm.arg(folder).run()
    })?;
    Ok(folder.join("node_modules/typescript"))
}

/// Builds a C program as a distribution would, but with its symbols.
pub fn compile(name: &str, source: &str, folder: &Path) -> Result<PathBuf> {
    let program = folder.join(name);
    fs::write(program.with_extension("c"), source)?;
    let mut gcc = Command::new("gcc");
    gcc.args(["-O2", "-fomit-frame-pointer", "-o"]);
    gcc.args([&program, &program.with_extension("c")]).run()?;
    Ok(program)
}

/// A loopback port that nothing listens on.
pub fn free_port() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok(listener.local_addr()?.port())
}

/// Each function instantiates the containers anew, for a type of its own.
pub fn cpp_source(functions: u64) -> String {
    let mut source = String::from(
        "#include <algorithm>\n#include <map>\n#include <string>\n#include <vector>\n",
    );
    for n in 0..functions {
        writeln!(
            source,
            "struct Row{n} {{ long key; std::string name; }};
             long rank{n}(std::vector<Row{n}> rows) {{
                 std::sort(rows.begin(), rows.end(), [](auto &a, auto &b) {{ return a.key < b.key; }});
                 std::map<std::string, Row{n}> by_name;
                 for (auto &row : rows) by_name[row.name] = row;
                 return by_name.size() + {n};
             }}"
        )
        .expect("a String accepts every write");
    }
    source
}
