//! Where a profile is written, and in which format.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use profiler_store::Profile;
use profiler_store::format::Format;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, accessat, linkat};

use crate::server::page;

const STDOUT: &str = "-";
const BUFFER_BYTES: usize = 64 << 10;

/// Writes what an output holds. Folded stacks can be many times the size of their profile.
type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

#[derive(clap::Args, Debug, Default)]
pub struct OutputArgs {
    /// Write the profile to FILE, or to standard output for `-` (repeatable)
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,

    /// The format to write [default: by the extension, such as .svg, .html or .pb.gz]
    #[arg(long, value_parser = format_parser())]
    pub format: Option<Format>,
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.map(Format::name)).try_map(|name| name.parse::<Format>())
}

/// The user and group that files are given to.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl From<&crate::sys::Account> for Owner {
    fn from(&crate::sys::Account { uid, gid, .. }: &crate::sys::Account) -> Self {
        Self { uid, gid }
    }
}

impl OutputArgs {
    /// Finds what can be found wrong before there is a profile to lose. It leaves no file behind.
    ///
    /// `--format` without `-o` means standard output. With neither, there are no outputs.
    pub fn check(&self, owner: Option<Owner>) -> Result<Outputs> {
        let stdout = [PathBuf::from(STDOUT)];
        let implied = self.output.is_empty() && self.format.is_some();
        let paths = if implied { &stdout } else { &self.output[..] };
        let outputs = paths.iter().map(|path| {
            let output = self.check_one(path);
            output.with_context(|| format!("cannot write {}", describe(path)))
        });
        Ok(Outputs {
            outputs: outputs.collect::<Result<_>>()?,
            owner,
        })
    }

    fn check_one(&self, path: &Path) -> Result<Output> {
        let sink = Sink::find(path)?;
        let by_name = Format::from_path(path);
        // Among several outputs, `--format` is for those whose names do not tell.
        let format = match self.output.len() {
            0 | 1 => self.format.or(by_name),
            _ => by_name.or(self.format),
        };
        let discarded = (path == Path::new("/dev/null")).then_some(Format::Table);
        let Some(format) = format.or(discarded) else {
            let extensions = Format::ALL.iter().filter_map(|f| f.extensions().first());
            bail!(
                "its format is unknown: give --format ({}), or a file name that ends in {}",
                Format::ALL.map(Format::name).join(", "),
                extensions.copied().collect::<Vec<_>>().join(", "),
            );
        };
        ensure!(
            !(format.is_binary() && sink.is_terminal()?),
            "{format} is binary and this is a terminal: redirect it, or give -o FILE"
        );
        Ok(Output {
            path: path.to_owned(),
            format,
            sink,
        })
    }
}

/// Destinations that have been checked.
#[derive(Debug)]
pub struct Outputs {
    outputs: Vec<Output>,
    owner: Option<Owner>,
}

#[derive(Debug)]
struct Output {
    /// As the user gave it.
    path: PathBuf,
    format: Format,
    sink: Sink,
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    /// Whether a profile goes to standard output, so that nothing else should.
    pub fn uses_stdout(&self) -> bool {
        self.outputs.iter().any(|o| matches!(o.sink, Sink::Stdout))
    }

    pub fn has(&self, format: Format) -> bool {
        self.outputs.iter().any(|output| output.format == format)
    }

    /// The regular files among the outputs, as the user named them.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let files = self
            .outputs
            .iter()
            .filter(|o| matches!(o.sink, Sink::File(_)));
        files.map(|output| output.path.as_path())
    }

    /// Writes every output that can be written, and returns the first error.
    pub fn write(&self, profile: &Profile) -> Result<()> {
        self.write_with(|format, out| match format {
            Format::Html => page::write_profile(profile, out),
            format => format.write(profile, out),
        })
    }

    pub fn write_with(
        &self,
        render: impl Fn(Format, &mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let mut result = Ok(());
        for output in &self.outputs {
            let written = (output
                .sink
                .write(&|out| render(output.format, out), self.owner))
            .with_context(|| format!("cannot write {}", describe(&output.path)));
            result = result.and(written);
        }
        result
    }
}

fn describe(path: &Path) -> String {
    if path == Path::new(STDOUT) {
        "to standard output".to_owned()
    } else {
        path.display().to_string()
    }
}

#[derive(Debug)]
enum Sink {
    Stdout,
    /// A device, a FIFO or an inherited descriptor: written in place.
    Stream(PathBuf),
    /// A regular file, present or not, with links resolved: replaced in one step.
    File(PathBuf),
}

impl Sink {
    fn find(path: &Path) -> Result<Self> {
        if path == Path::new(STDOUT) || path == Path::new("/dev/stdout") {
            return Ok(Self::Stdout);
        }
        // The kernel follows the links here, so a loop or a protected link is an error.
        let kind = match fs::metadata(path) {
            Ok(metadata) => Some(metadata.file_type()),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        let folder = path.as_os_str().as_bytes().ends_with(b"/");
        ensure!(
            !folder && !kind.is_some_and(|k| k.is_dir()),
            "it is a directory"
        );
        if let Some(kind) = kind {
            ensure!(!kind.is_socket(), "it is a socket");
            accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).map_err(io::Error::from)?;
            if !kind.is_file() {
                return Ok(Self::Stream(path.to_owned()));
            }
        }
        let mut target = std::path::absolute(path)?;
        while let Ok(link) = fs::read_link(&target) {
            let folder = folder_of(&target).canonicalize()?;
            if folder.starts_with("/proc") {
                return Ok(Self::Stream(path.to_owned()));
            }
            target = folder.join(link);
        }
        let folder = folder_of(&target);
        ensure!(
            folder.is_dir(),
            "the directory {} does not exist",
            folder.display()
        );
        tempfile::tempfile_in(folder)
            .map_err(|error| io::Error::from(error.kind()))
            .with_context(|| format!("cannot create a file in {}", folder.display()))?;
        Ok(Self::File(target))
    }

    fn is_terminal(&self) -> io::Result<bool> {
        Ok(match self {
            Self::Stdout => io::stdout().is_terminal(),
            // Opening a FIFO would wait for its reader, and closing it would end the reader's input.
            Self::Stream(path) if fs::metadata(path)?.file_type().is_char_device() => {
                File::options().append(true).open(path)?.is_terminal()
            }
            Self::Stream(_) | Self::File(_) => false,
        })
    }

    fn write(&self, contents: Contents, owner: Option<Owner>) -> io::Result<()> {
        match self {
            Self::Stdout => write_stream(io::stdout().lock(), contents),
            Self::Stream(path) => write_stream(File::options().append(true).open(path)?, contents),
            Self::File(path) => replace(path, contents, owner),
        }
    }
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(bytes: &[u8]) -> io::Result<()> {
    write_stream(io::stdout().lock(), &|out| out.write_all(bytes))
}

fn write_buffered(stream: impl Write, contents: Contents) -> io::Result<()> {
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, stream);
    contents(&mut buffered)?;
    buffered.flush()
}

fn write_stream(stream: impl Write, contents: Contents) -> io::Result<()> {
    match write_buffered(stream, contents) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes a file without a name and then links it, so that a kill leaves nothing behind.
fn replace(path: &Path, contents: Contents, owner: Option<Owner>) -> io::Result<()> {
    let mut beside = tempfile::Builder::new();
    beside.prefix(".profiler-");
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let Ok(nameless) = rustix::fs::open(folder_of(path), flags, Mode::from_raw_mode(0o666)) else {
        // NFS and FAT have no such files.
        let mode = Permissions::from_mode(0o666);
        let named = beside.permissions(mode).tempfile_in(folder_of(path))?;
        fill(named.as_file(), path, contents, owner)?;
        return Ok(named.persist(path).map(drop)?);
    };
    let file = File::from(nameless);
    fill(&file, path, contents, owner)?;
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |to: &Path| Ok(linkat(CWD, &own, CWD, to, AtFlags::SYMLINK_FOLLOW)?);
    match link(path) {
        // Only a rename replaces a file, and it needs a name to start from.
        Err::<_, io::Error>(error) if error.kind() == ErrorKind::AlreadyExists => {
            Ok(beside.make_in(folder_of(path), link)?.persist(path)?)
        }
        result => result,
    }
}

/// Makes `file` fit to take the place of `path`.
fn fill(file: &File, path: &Path, contents: Contents, owner: Option<Owner>) -> io::Result<()> {
    if let Ok(old) = fs::metadata(path) {
        file.set_permissions(Permissions::from_mode(old.permissions().mode() & 0o777))?;
    }
    if let Some(Owner { uid, gid }) = owner
        && let Err(error) = fchown(file, Some(uid), Some(gid))
    {
        // Some file systems have no owners, and the profile matters more.
        log::warn!("cannot give {} to user {uid}: {error}", path.display());
    }
    write_buffered(file, contents)?;
    file.sync_all()
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::NamedTempFile;

    use super::*;

    const EMPTY_TABLE: &str = "No samples.\n";

    fn check(paths: &[&Path], format: Option<Format>) -> Result<Outputs> {
        let output = paths.iter().map(PathBuf::from).collect();
        OutputArgs { output, format }.check(None)
    }

    fn write_table(path: &Path) -> Result<()> {
        check(&[path], Some(Format::Table))?.write(&Profile::default())
    }

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn nothing_exists_before_the_profile_and_only_the_outputs_after() {
        let dir = tempfile::tempdir().unwrap();
        let (svg, plain) = (dir.path().join("a.svg"), dir.path().join("plain"));
        let outputs = check(&[&svg, &plain], Some(Format::Table)).unwrap();
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
        outputs.write(&Profile::default()).unwrap();
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
        assert!(fs::read_to_string(&svg).unwrap().starts_with("<?xml"));
        assert_eq!(fs::read_to_string(&plain).unwrap(), EMPTY_TABLE);

        let ordinary = dir.path().join("ordinary");
        fs::write(&ordinary, "").unwrap();
        assert_eq!(mode(&svg), mode(&ordinary));
    }

    #[test]
    fn hopeless_paths_are_refused_up_front() {
        let dir = tempfile::tempdir().unwrap();
        symlink("loop.svg", dir.path().join("loop.svg")).unwrap();
        for (name, complaint) in [
            ("missing/a.svg", "missing does not exist"),
            (".", "it is a directory"),
            ("new.svg/", "it is a directory"),
            ("a.png", "give --format"),
            ("loop.svg", "symbolic links"),
        ] {
            let error = format!("{:#}", check(&[&dir.path().join(name)], None).unwrap_err());
            assert!(error.contains(name) && error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn replaced_file_keeps_its_mode_and_its_readers_see_the_old_whole() {
        let old = NamedTempFile::new().unwrap();
        fs::write(&old, "old").unwrap();
        write_table(old.path()).unwrap();
        assert_eq!(io::read_to_string(old.as_file()).unwrap(), "old");
        assert_eq!(fs::read_to_string(&old).unwrap(), EMPTY_TABLE);
        assert_eq!(mode(old.path()), 0o600);
    }

    #[test]
    fn new_file_never_has_another_name() {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        let dir = tempfile::tempdir().unwrap();
        let events = inotify::init(CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&events, dir.path(), WatchFlags::CREATE).unwrap();
        write_table(&dir.path().join("a")).unwrap();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(events, &mut buffer);
        assert_eq!(events.next().unwrap().file_name(), Some(c"a"));
        assert!(events.next().is_err());
    }

    #[test]
    fn link_stays_and_its_target_is_written() {
        let dir = tempfile::tempdir().unwrap();
        let link = dir.path().join("link");
        symlink("target", &link).unwrap();
        write_table(&link).unwrap();
        assert!(link.is_symlink());
        assert_eq!(
            fs::read_to_string(dir.path().join("target")).unwrap(),
            EMPTY_TABLE
        );
    }

    #[test]
    fn fifo_is_written_in_place_and_needs_no_reader_until_then() {
        let dir = tempfile::tempdir().unwrap();
        let fifo = dir.path().join("fifo");
        rustix::fs::mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR).unwrap();
        let outputs = check(&[&fifo], Some(Format::Pprof)).unwrap();
        let reader = std::thread::spawn(move || fs::read(fifo).unwrap());
        outputs.write(&Profile::default()).unwrap();
        let read = profiler_store::format::read_pprof(&reader.join().unwrap());
        assert_eq!(read.unwrap(), Profile::default());
    }

    #[test]
    fn inherited_descriptor_is_appended_to() {
        let mut log = NamedTempFile::new().unwrap();
        log.write_all(b"before\n").unwrap();
        write_table(format!("/dev/fd/{}", log.as_raw_fd()).as_ref()).unwrap();
        assert_eq!(
            fs::read_to_string(&log).unwrap(),
            format!("before\n{EMPTY_TABLE}")
        );
    }

    #[test]
    fn devices_are_streams_and_a_failed_output_does_not_cost_the_others() {
        let dir = tempfile::tempdir().unwrap();
        let svg = dir.path().join("a.svg");
        let paths = ["/dev/null".as_ref(), "/dev/full".as_ref(), &*svg];
        let outputs = check(&paths, Some(Format::Table)).unwrap();
        assert_eq!(Vec::from_iter(outputs.files()), [&svg]);
        let error = format!("{:#}", outputs.write(&Profile::default()).unwrap_err());
        assert!(error.contains("/dev/full: No space left"), "{error}");
        assert!(svg.exists());
    }

    #[test]
    fn closed_pipe_is_no_error() {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        assert!(write_stream(writer, &|out| out.write_all(b"text")).is_ok());
    }
}
