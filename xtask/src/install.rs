//! Installs the tools that a task needs and the machine lacks.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use fs_err as fs;

use crate::cargo::{cargo, rust_version, rustc_path};
use crate::command::{CommandExt, as_root, copy_into};
use crate::paths;

/// This release links against the LLVM inside rustc, so it needs none from the system.
const BPF_LINKER: &str = "bpf-linker@0.10.3";

/// The `PATH` on which everything installed here is found.
pub fn search_path() -> Result<OsString> {
    search_path_after(None)
}

/// [`search_path`], with `first` ahead of it.
pub fn search_path_after(first: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    let inherited = env::var_os("PATH").context("PATH is not set")?;
    let added = [tools().join("bin"), "/usr/sbin".into(), "/sbin".into()];
    let folders = first.into_iter().chain(env::split_paths(&inherited));
    Ok(env::join_paths(folders.chain(added))?)
}

/// A command for a program on [`search_path`].
pub fn tool(name: &str) -> Result<Command> {
    let mut command = Command::new(name);
    command.env("PATH", search_path()?);
    Ok(command)
}

fn tools() -> PathBuf {
    paths::target().join("tools")
}

fn is_present(program: &str) -> Result<bool> {
    Ok(which::which_in(program, Some(search_path()?), paths::root()).is_ok())
}

/// Installs Debian packages. None of them may hold a service: see [`service_program`].
pub fn packages(names: &[&str]) -> Result<()> {
    let installed = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()
        .with_context(|| format!("Debian or Ubuntu is needed to install {names:?}"))?;
    let mut missing = names.to_vec();
    missing.retain(|&name| {
        !installed
            .lines()
            .any(|line| line.strip_prefix("installed ") == Some(name))
    });
    if missing.is_empty() {
        return Ok(());
    }
    update_package_lists()?;
    let mut apt = Command::new("apt-get");
    apt.args(["install", "-qy", "--no-install-recommends"])
        .args(missing)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .env("NEEDRESTART_SUSPEND", "1");
    as_root(apt).run()
}

fn update_package_lists() -> Result<()> {
    static UPDATED: AtomicBool = AtomicBool::new(false);
    if UPDATED.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    let mut apt = Command::new("apt-get");
    apt.args(["update", "-q"]);
    as_root(apt).run()
}

/// Takes one program out of a Debian package without installing the package, which would start
/// and enable its service. Only the libraries that it needs are installed. `packages` is a regular
/// expression, since releases differ in how they split theirs.
pub fn service_program(program: &str, packages: &str) -> Result<()> {
    if is_present(program)? {
        return Ok(());
    }
    update_package_lists()?;
    let names = Command::new("apt-cache")
        .args(["search", "--names-only", &format!("^({packages})$")])
        .read()?;
    let scratch = paths::scratch()?;
    Command::new("apt-get")
        .args(["download", "-q"])
        .args(names.lines().filter_map(|line| line.split(' ').next()))
        .current_dir(scratch.path())
        .run()?;
    let unpacked = tools().join("debian");
    fs::create_dir_all(&unpacked)?;
    for archive in fs::read_dir(scratch.path())? {
        let archive = archive?.path();
        Command::new("dpkg-deb")
            .arg("--extract")
            .args([&archive, &unpacked])
            .run()?;
        install_libraries_of(&archive)?;
    }
    let found = Command::new("find")
        .arg(unpacked.join("usr"))
        .args(["-path", &format!("*bin/{program}"), "-print", "-quit"])
        .read()?;
    ensure!(!found.is_empty(), "no {program} in {packages}");
    expose(Path::new(found.trim_end()))
}

/// Versions are ignored, since upgrading a library could restart a service that the machine runs.
fn install_libraries_of(archive: &Path) -> Result<()> {
    let mut query = Command::new("dpkg-deb");
    let needs = query.arg("--field").arg(archive).arg("Depends").read()?;
    let names = needs
        .split(',')
        .filter_map(|need| need.split_whitespace().next());
    let libraries = names.filter(|name| name.starts_with("lib") && !name.starts_with("libjs-"));
    packages(&libraries.collect::<Vec<_>>())
}

pub fn redis_server() -> Result<()> {
    // The server is a link to a program of redis-tools, whose installation brings its libraries.
    packages(&["redis-tools"])?;
    service_program("redis-server", "redis-server|redis-tools")
}

pub fn grpcurl() -> Result<()> {
    let package = "github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.8.9";
    go_program("grpcurl", package)
}

/// Installs a program from conda-forge where micromamba exists, and else builds its Go package.
pub fn go_program(program: &str, go_package: &str) -> Result<()> {
    if is_present(program)? {
        return Ok(());
    }
    if is_present("micromamba")? {
        return conda_program(program, program);
    }
    go()?;
    Command::new("go")
        .args(["install", go_package])
        .env("GOBIN", tools().join("bin"))
        .run()
}

/// The programs that check the Helm chart and the Compose file, on the one architecture for which
/// every mirror of conda-forge has them. Returns whether this is it.
pub fn cluster_programs() -> Result<bool> {
    if !cfg!(target_arch = "x86_64") {
        eprintln!("NOT RUN: the checks of Kubernetes and Compose need an x86-64 host");
        return Ok(false);
    }
    for (program, package) in [
        ("docker-compose", "docker-compose"),
        ("etcd", "etcd"),
        ("helm", "kubernetes-helm"),
        ("kube-apiserver", "kubernetes-server"),
        ("kube-controller-manager", "kubernetes-server"),
        ("kubectl", "kubernetes-client"),
    ] {
        conda_program(program, package)?;
    }
    Ok(true)
}

pub fn conda_program(program: &str, package: &str) -> Result<()> {
    if is_present(program)? {
        return Ok(());
    }
    let prefix = tools().join(package);
    let installed = prefix.join("bin").join(program);
    if !installed.exists() {
        conda_forge(package, &prefix)
            .with_context(|| format!("install {program}, or micromamba to fetch it"))?;
    }
    expose(&installed)
}

pub fn go() -> Result<()> {
    if is_present("go")? {
        return Ok(());
    }
    packages(&["golang-go"])
}

/// Installs what the `package-lock.json` in `folder` lists, unless that is there already.
pub fn node_modules(folder: &Path) -> Result<()> {
    if !is_present("npm")? {
        packages(&["npm"])?;
    }
    let modified = |name| fs::metadata(folder.join(name))?.modified();
    let listed = modified("package-lock.json")?;
    if modified("node_modules/.package-lock.json").is_ok_and(|installed| installed >= listed) {
        return Ok(());
    }
    let mut npm = Command::new("npm");
    npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]);
    npm.current_dir(folder).run()
}

/// Installs from PyPI into a folder of its own, and returns that for `PYTHONPATH`.
pub fn python_package(folder: &str, arguments: &[&str]) -> Result<PathBuf> {
    paths::cached(&format!("tools/{folder}"), |folder| {
        packages(&["python3-pip"])?;
        let pip = ["-m", "pip", "install", "--quiet", "--target"];
        Command::new("python3")
            .args(pip)
            .arg(folder)
            .args(arguments)
            .run()
    })
}

/// The ClickHouse engine, without the data frame libraries that it can also serve.
pub fn chdb() -> Result<PathBuf> {
    const VERSION: &str = "26.12.0";
    let package = format!("chdb-core=={VERSION}");
    python_package(&format!("chdb-{VERSION}"), &["--no-deps", &package])
}

/// Puts a program on [`search_path`].
fn expose(program: &Path) -> Result<()> {
    let bin = tools().join("bin");
    fs::create_dir_all(&bin)?;
    Command::new("ln").arg("-sf").args([program, &bin]).run()
}

/// Installs packages of conda-forge with all that they need, and returns their prefix.
pub fn conda_environment(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = tools().join(name);
    let finished = prefix.join(".finished");
    if !finished.exists() {
        let mut create = micromamba(&prefix);
        (create.args(packages).run())
            .with_context(|| format!("micromamba is needed to install {packages:?}"))?;
        fs::write(finished, "")?;
    }
    Ok(prefix)
}

fn conda_forge(package: &str, prefix: &Path) -> Result<()> {
    micromamba(prefix).args(["--no-deps", package]).run()
}

fn micromamba(prefix: &Path) -> Command {
    let mut create = Command::new("micromamba");
    create.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel=conda-forge",
    ]);
    create.arg("--prefix").arg(prefix);
    create
}

/// Builds a program of crates.io, given as `NAME@VERSION`, for this checkout alone.
pub fn cargo_program(release: &str) -> Result<()> {
    if is_present(release.split('@').next().unwrap_or(release))? {
        return Ok(());
    }
    let mut install = cargo();
    install.args(["install", "--locked", "--debug", release]);
    install.arg("--root").arg(tools()).run()
}

pub fn bpf_linker() -> Result<()> {
    if is_present("bpf-linker")? {
        return Ok(());
    }
    cargo().args(["install", "--locked", BPF_LINKER]).run()
}

/// Whether rustup exists and could add the `component` or `target` called `name`.
pub fn rustup_adds(kind: &str, name: &str) -> bool {
    let mut rustup = Command::new("rustup");
    rustup.args([kind, "add", name]).stdin(Stdio::null());
    rustup.run().is_ok()
}

/// The standard library's source, for the targets that come without a compiled one.
pub fn rust_src() -> Result<()> {
    let rustlib = rustc_path("sysroot")?.join("lib/rustlib");
    if rustlib.join("src/rust/library").exists() || rustup_adds("component", "rust-src") {
        return Ok(());
    }
    ensure!(
        is_present("micromamba")?,
        "the standard library's source is missing: run `rustup component add rust-src`, \
         or install micromamba so that it can come from conda-forge"
    );
    let scratch = paths::scratch()?;
    let prefix = scratch.path().join("rust-src");
    conda_forge(&format!("rust-src={}", rust_version()?), &prefix)?;
    copy_into(&rustlib, &[prefix.join("lib/rustlib/src")])
}
