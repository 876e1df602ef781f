//! A TCP relay on loopback: a load balancer before gateways, or a network before their database.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    target: Option<String>,
    open: Vec<TcpStream>,
    /// The answer to a request with this in it is never passed on.
    marker: Option<&'static str>,
    has_withheld: bool,
}

pub struct Relay {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap().to_string(),
            state: Arc::default(),
        };
        relay.aim(Some(target));
        let state = relay.state.clone();
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|client| join(client, &state))
        });
        relay
    }

    /// Breaks all connections. Without a target, new ones break at once.
    pub fn aim(&self, target: Option<&str>) {
        let mut state = self.state.lock().unwrap();
        state.target = target.map(str::to_owned);
        (state.open.drain(..)).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn withhold_answers_to(&self, marker: &'static str) {
        self.state.lock().unwrap().marker = Some(marker);
    }

    pub fn has_withheld(&self) -> bool {
        self.state.lock().unwrap().has_withheld
    }
}

fn join(client: TcpStream, shared: &Arc<Mutex<State>>) {
    let mut state = shared.lock().unwrap();
    let Some(Ok(server)) = state.target.as_ref().map(TcpStream::connect) else {
        return;
    };
    let copy = |stream: &TcpStream| stream.try_clone().unwrap();
    state.open.retain(|stream| stream.peer_addr().is_ok());
    state.open.push(copy(&client));
    let is_marked = Arc::new(AtomicBool::new(false));
    let (marks, requests, answers) = (is_marked.clone(), shared.clone(), shared.clone());
    pump(copy(&client), copy(&server), move |bytes| {
        let marker = requests.lock().unwrap().marker;
        marks.fetch_or(
            marker.is_some_and(|marker| String::from_utf8_lossy(bytes).contains(marker)),
            SeqCst,
        );
        true
    });
    pump(server, client, move |_| {
        let withholds = is_marked.load(SeqCst);
        answers.lock().unwrap().has_withheld |= withholds;
        !withholds
    });
}

fn pump(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if passes(&buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
