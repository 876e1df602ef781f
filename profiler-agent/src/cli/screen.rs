//! A full-screen view that is redrawn in place.

use std::io::{self, Read};

use rustix::termios::{
    LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr,
};
use tokio::sync::oneshot;

use super::output::print;

/// Alternate screen, no cursor, no wrapping of long lines; and the reverse.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

/// The terminal, which is put back as it was when this is dropped.
pub struct Screen {
    /// `None` if standard input is not a terminal.
    keyboard: Option<Termios>,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        let screen = Self {
            keyboard: tcgetattr(io::stdin()).ok(),
        };
        if let Some(mut modes) = screen.keyboard.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            // These two keys would leave the shell on our screen.
            modes.special_codes[SpecialCodeIndex::VSUSP] = 0;
            modes.special_codes[SpecialCodeIndex::VQUIT] = 0;
            tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        print(ENTER.as_bytes())?;
        Ok(screen)
    }

    /// The height of the terminal, if it knows.
    pub fn rows() -> Option<u16> {
        let size = tcgetwinsize(io::stdout()).ok()?;
        (size.ws_row > 0).then_some(size.ws_row)
    }

    /// Shows as much of `text` as fits.
    pub fn draw(&self, text: &str) -> io::Result<()> {
        let lines = text
            .lines()
            .take(Self::rows().map_or(usize::MAX, usize::from));
        let lines: Vec<String> = lines.map(|line| format!("{CLEAR_LINE}{line}")).collect();
        print(format!("{HOME}{}{CLEAR_BELOW}", lines.join("\n")).as_bytes())
    }

    /// Ends when `q` is pressed.
    pub async fn quit_key(&self) {
        let (pressed, wait) = oneshot::channel();
        if self.keyboard.is_some() {
            std::thread::spawn(move || {
                if io::stdin()
                    .lock()
                    .bytes()
                    .map_while(Result::ok)
                    .any(|key| key == b'q')
                {
                    // Nobody listens if a signal came first.
                    let _ = pressed.send(());
                }
            });
        }
        if wait.await.is_err() {
            std::future::pending().await
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = print(LEAVE.as_bytes());
        if let Some(modes) = &self.keyboard {
            let _ = tcsetattr(io::stdin(), OptionalActions::Flush, modes);
        }
    }
}
