//! systemd's units, and which of them name a service.

/// A service or a scope: the kinds of unit that hold a program's processes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    /// As `systemctl` takes it.
    pub name: String,
    /// Managed by a user's systemd, and not the system's.
    is_users: bool,
}

impl Unit {
    /// The unit that a cgroup's directory is named for.
    pub fn of(directory: &str, is_users: bool) -> Option<Self> {
        // systemd puts this before a name that could be mistaken for a file of the kernel's.
        let name = directory.strip_prefix('_').unwrap_or(directory);
        let (stem, kind) = name.rsplit_once('.')?;
        (!stem.is_empty() && matches!(kind, "service" | "scope")).then(|| Self {
            name: name.into(),
            is_users,
        })
    }

    /// The user whose systemd this is, for `user@1000.service`.
    pub fn manager_of(&self) -> Option<u32> {
        let instance = self.name.strip_prefix("user@")?.strip_suffix(".service")?;
        instance.parse().ok()
    }

    /// `None` for a unit that holds whatever someone runs, or whose name is new each time.
    pub fn service(&self) -> Option<String> {
        let (stem, kind) = self.name.rsplit_once('.')?;
        let (template, is_instance) = match stem.split_once('@') {
            Some((template, _)) => (template, true),
            None => (stem, false),
        };
        let name = unescape(template);
        let has_word = |is_it: fn(&str) -> bool| name.split(['-', '.', '_']).any(is_it);
        let holds_anything = match kind {
            "scope" => name == "init" || name.starts_with("session-") || has_word(is_serial),
            _ if self.manager_of().is_some() => true,
            // A desktop starts its applications, terminals among them, as such instances.
            _ if self.is_users && is_instance => {
                name.starts_with("app-") || name.starts_with("dbus-:")
            }
            _ => name == "gnome-terminal-server",
        };
        let is_generated = is_from_systemd_run(&name) || has_word(is_random);
        (!holds_anything && !is_generated && !name.is_empty()).then_some(name)
    }
}

/// A PID, or a part of a UUID.
fn is_serial(word: &str) -> bool {
    let is_all = |is_it: fn(&u8) -> bool| word.as_bytes().iter().all(is_it);
    !word.is_empty() && is_all(u8::is_ascii_digit)
        || word.len() >= 8 && is_all(u8::is_ascii_hexdigit)
}

fn is_random(word: &str) -> bool {
    word.len() >= 12 && is_serial(word)
}

/// `run-123`, `run-u12`, `run-rHEX` or `run-p123-i456`, by systemd's version.
fn is_from_systemd_run(name: &str) -> bool {
    name.strip_prefix("run-").is_some_and(|rest| {
        let mut words = rest.split('-');
        words.all(|word| is_serial(word.strip_prefix(['u', 'r', 'p', 'i']).unwrap_or(word)))
    })
}

/// Undoes `\x2d` and its like, which stand for bytes.
fn unescape(text: &str) -> String {
    let mut pieces = text.split(r"\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2).unwrap_or_default();
        match hex::decode(digits) {
            Ok(byte) if !byte.is_empty() => bytes.extend(byte.into_iter().chain(rest.bytes())),
            _ => bytes.extend(r"\x".bytes().chain(piece.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(directory: &str, is_users: bool) -> Option<String> {
        Unit::of(directory, is_users).unwrap().service()
    }

    #[test]
    fn units_that_someone_named_are_services() {
        for (directory, expected) in [
            ("nginx.service", "nginx"),
            ("php8.2-fpm.service", "php8.2-fpm"),
            ("postgresql-15.service", "postgresql-15"),
            ("postgresql@15-main.service", "postgresql"),
            ("sshd@7-10.0.0.1:22-10.0.0.2:51234.service", "sshd"),
            ("app-server@blue.service", "app-server"),
            ("run-reports.service", "run-reports"),
            (r"my\x2dcaf\xc3\xa9.service", "my-café"),
            (r"odd\xzz\x.service", r"odd\xzz\x"),
            ("_cpu.service", "cpu"),
            ("backup.scope", "backup"),
        ] {
            assert_eq!(service(directory, false).as_deref(), Some(expected));
        }
        assert_eq!(service("syncthing.service", true).unwrap(), "syncthing");
    }

    #[test]
    fn sessions_terminals_and_generated_units_are_not() {
        for directory in [
            "init.scope",
            "session-3.scope",
            "session-c1.scope",
            "user@1000.service",
            "run-u17.service",
            "run-p4021-i4321.scope",
            "run-r3f9c0e1d2b4a45c8a7e6f5d4c3b2a190.service",
            "vte-spawn-0b1c9f6e-7d2a-4c3b-9e8f-a1b2c3d4e5f6.scope",
            "tmux-spawn-0b1c9f6e-7d2a-4c3b-9e8f-a1b2c3d4e5f6.scope",
            "job-0b1c9f6e-7d2a-4c3b-9e8f-a1b2c3d4e5f6.service",
            "app-gnome-Alacritty-4021.scope",
            "kitty-4021-0.scope",
            "app-org.kde.konsole@0b1c9f6e.service",
            "gnome-terminal-server.service",
            "dbus-:1.2-org.gnome.Nautilus@0.service",
            r"machine-qemu\x2d3\x2dweb.scope",
            "@a.service",
        ] {
            assert_eq!(service(directory, true), None, "{directory}");
        }
    }

    #[test]
    fn escaping_any_text_can_be_undone() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let letters = ['\\', 'x', '2', 'd', '-', 'é', '\n', '日'];
            let text: String = (0..random.usize(..12))
                .filter_map(|_| random.choice(letters))
                .collect();
            let escape = |byte: u8| match byte.is_ascii_alphanumeric() {
                true => char::from(byte).to_string(),
                false => format!(r"\x{byte:02x}"),
            };
            assert_eq!(
                unescape(&text.bytes().map(escape).collect::<String>()),
                text
            );
            assert!(unescape(&text).len() <= text.len());
        }
    }
}
