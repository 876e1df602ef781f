//! Asking the container runtimes' files once for each container, without being held up by them.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use profiler_store::Labels;

use super::cgroup::Container;
use super::{Answer, Source};

const MAX_CONTAINERS: usize = 2048;
const MAX_WAITING: usize = 64;
/// A rootless runtime's files are in a home directory, which may be on a server that is down.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Runtimes {
    questions: SyncSender<Container>,
    answers: Receiver<(Container, Labels)>,
    waiting: HashSet<Container>,
    known: HashMap<Container, Labels>,
}

impl Runtimes {
    /// `read` runs on a thread of its own, which ends when this is dropped.
    pub fn start(read: impl Fn(&Container) -> Labels + Send + 'static) -> io::Result<Self> {
        let (questions, asked) = mpsc::sync_channel(MAX_WAITING);
        let (answer, answers) = mpsc::channel();
        crate::collect::spawn("runtimes", move || {
            for container in asked {
                let labels = read(&container);
                // If nobody listens, there are no more questions either.
                let _ = answer.send((container, labels));
            }
        })?;
        Ok(Self {
            questions,
            answers,
            waiting: HashSet::default(),
            known: HashMap::default(),
        })
    }

    fn receive(&mut self, patience: Duration) -> bool {
        let Ok((container, labels)) = self.answers.recv_timeout(patience) else {
            return false;
        };
        if self.known.len() == MAX_CONTAINERS {
            self.known.clear();
        }
        self.waiting.remove(&container);
        self.known.insert(container, labels);
        true
    }
}

impl Source for Runtimes {
    fn describe(&mut self, container: &Container, labels: &mut Labels) -> Answer {
        while self.receive(Duration::ZERO) {}
        let is_new = !self.known.contains_key(container) && !self.waiting.contains(container);
        if is_new && self.questions.try_send(container.clone()).is_ok() {
            self.waiting.insert(container.clone());
            // An earlier question that is still open has used up the patience.
            if self.waiting.len() == 1 {
                self.receive(PATIENCE);
            }
        }
        match self.known.get(container) {
            Some(known) => {
                labels.extend(known.clone());
                Answer::Final
            }
            None => Answer::AskAgain,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::{Arc, Mutex};

    use super::*;

    fn ask(runtimes: &mut Runtimes, number: usize) -> (Answer, Labels) {
        let container = Container {
            id: number.to_string(),
            ..Container::default()
        };
        let mut labels = Labels::new();
        (runtimes.describe(&container, &mut labels), labels)
    }

    fn ask_until_final(runtimes: &mut Runtimes, number: usize) -> Labels {
        loop {
            if let (Answer::Final, labels) = ask(runtimes, number) {
                return labels;
            }
            std::thread::yield_now();
        }
    }

    #[test]
    fn each_container_is_read_once_and_the_cache_is_bounded() {
        let reads = Arc::new(AtomicUsize::new(0));
        let counter = reads.clone();
        let mut runtimes = Runtimes::start(move |_| {
            counter.fetch_add(1, SeqCst);
            Labels::new()
        })
        .unwrap();
        let containers = MAX_CONTAINERS + 10;
        for number in (0..containers).flat_map(|number| [number, number]) {
            ask_until_final(&mut runtimes, number);
        }
        assert_eq!(reads.load(SeqCst), containers);
        assert!(runtimes.known.len() <= MAX_CONTAINERS);
    }

    #[test]
    fn a_stalled_file_system_delays_labels_and_nothing_else() {
        let disk = Arc::new(Mutex::new(()));
        let (stall, shared) = (disk.lock().unwrap(), disk.clone());
        let mut runtimes = Runtimes::start(move |container| {
            drop(shared.lock());
            [("container".into(), container.id.as_str().into())].into()
        })
        .unwrap();
        for number in 0..1000 {
            assert_eq!(ask(&mut runtimes, number).0, Answer::AskAgain);
        }
        assert!(runtimes.waiting.len() <= MAX_WAITING + 1);
        drop(stall);
        assert_eq!(&*ask_until_final(&mut runtimes, 999)["container"], "999");
    }
}
