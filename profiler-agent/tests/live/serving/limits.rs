//! The listener, against clients that are slow, greedy, many, or another site's page.

mod host_only {
    use std::io::{Read, Write};
    use std::net::TcpStream;
    use std::thread;
    use std::time::Duration;

    use axum::body::{Body, Bytes};
    use axum::http::{Request, Response};
    use flate2::Compression;
    use flate2::write::GzEncoder;
    use http_body_util::BodyExt;
    use hyper::body::Incoming;
    use hyper::client::conn::http2::{Builder, SendRequest};
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use serde_json::json;
    use tokio::task::{JoinHandle, JoinSet};
    use tonic::codegen::tokio_stream::{self, StreamExt};
    use tonic::{Code, Status};

    use crate::support::agent::{Agent, scratch};
    use crate::support::clients::in_browser;

    const HOT_STACKS: &str = "profiler.v1.Profiler/HotStacks";
    const HEALTH: &str = "grpc.health.v1.Health/Check";
    const SETTINGS: &str = "settings.v1.SettingsService";
    /// Only ends a test that has failed.
    const PATIENCE: Duration = Duration::from_secs(120);

    fn open_agent(flags: &[&str]) -> Agent {
        let agent = Agent::start_in(scratch(), |command| {
            command.arg("--no-auth").args(flags);
        });
        // The helpers send one, which this agent ignores.
        std::fs::write(agent.token_file(), "any-token-will-do").unwrap();
        agent
    }

    fn block_on(test: impl Future<Output = ()>) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let limited = async { tokio::time::timeout(3 * PATIENCE, test).await };
        (runtime.enable_all().build().unwrap().block_on(limited)).unwrap();
    }

    impl Agent {
        fn send(&self, text: &str) -> TcpStream {
            let mut stream = TcpStream::connect(&self.address).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream.write_all(text.as_bytes()).unwrap();
            stream
        }

        /// The head of a `POST` with the token.
        fn begin(&self, path: &str, length: usize) -> TcpStream {
            self.send(&format!(
                "POST /{path} HTTP/1.1\r\nAuthorization: Bearer {}\r\n\
                 Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n",
                self.token()
            ))
        }

        /// An HTTP/2 connection that takes `window` bytes of each answer before it is read.
        async fn http2(&self, window: u32) -> (SendRequest<Body>, JoinHandle<()>) {
            let stream = tokio::net::TcpStream::connect(&self.address).await.unwrap();
            let mut client = Builder::new(TokioExecutor::new());
            let client = client.initial_stream_window_size(window);
            let (sender, connection) = client.handshake(TokioIo::new(stream)).await.unwrap();
            (sender, tokio::spawn(async { drop(connection.await) }))
        }

        fn grpc(&self, method: &str, body: Body) -> Request<Body> {
            Request::post(format!("http://{}/{method}", self.address))
                .header("content-type", "application/grpc")
                .header("authorization", format!("Bearer {}", self.token()))
                .body(body)
                .unwrap()
        }
    }

    fn status(mut stream: TcpStream) -> u16 {
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        str::from_utf8(&start[9..]).unwrap().parse().unwrap()
    }

    /// The start of a gRPC message of `length` bytes, whose rest never comes.
    fn promise(length: u32) -> Body {
        let start = Bytes::from([&[0][..], &length.to_be_bytes()].concat());
        let start = tokio_stream::once(Ok::<_, Status>(start));
        Body::from_stream(start.chain(tokio_stream::pending()))
    }

    fn empty_message() -> Body {
        vec![0; 5].into()
    }

    async fn code(response: hyper::Result<Response<Incoming>>) -> Code {
        let (head, body) = response.unwrap().into_parts();
        let status = match Status::from_header_map(&head.headers) {
            None => Status::from_header_map(body.collect().await.unwrap().trailers().unwrap()),
            status => status,
        };
        status.unwrap().code()
    }

    #[test]
    fn slow_requests_are_ended_and_hold_nobody_up() {
        let agent = Agent::start();
        let silent = [agent.send(""), agent.send("GET /healthz HTTP/1.1\r\nHo")];
        let (connect, page) = (
            agent.begin(HOT_STACKS, 9),
            agent.begin("page/info", 1 << 16),
        );
        // A trickle buys no time.
        let mut trickle = page.try_clone().unwrap();
        let trickling = thread::spawn(move || {
            while trickle.write_all(b" ").is_ok() {
                thread::sleep(Duration::from_millis(100));
            }
        });
        agent.call(HOT_STACKS, json!({}));
        block_on(async {
            let (mut client, _) = agent.http2(1 << 20).await;
            let calls = [HEALTH, HOT_STACKS].map(|method| agent.grpc(method, promise(9)));
            for answer in calls.map(|call| client.send_request(call)) {
                assert_eq!(code(answer.await).await, Code::DeadlineExceeded);
            }
        });
        assert_eq!([status(connect), status(page)], [504, 504]);
        for mut stream in silent {
            assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        }
        trickling.join().unwrap();
    }

    #[test]
    fn large_requests_are_refused_before_they_have_come() {
        let agent = Agent::start();
        let padding = "x".repeat((32 << 10) - 30);
        let head = format!("GET /healthz HTTP/1.1\r\nPadding: {padding}");
        assert_eq!(status(agent.send(&head)), 431);
        for (path, limit, refusal) in [(HOT_STACKS, 64 << 10, 429), ("page/info", 256 << 10, 413)] {
            for (length, sent, expected) in [(limit, limit, 200), (1 << 40, limit + 1, refusal)] {
                let mut stream = agent.begin(path, length);
                let body = " ".repeat(sent - 2) + "{}";
                stream.write_all(body.as_bytes()).unwrap();
                assert_eq!(status(stream), expected, "{path}, {length} bytes");
            }
        }

        let mut bomb = GzEncoder::new(Vec::new(), Compression::fast());
        bomb.write_all(&vec![b' '; 2 << 20]).unwrap();
        let bomb = bomb.finish().unwrap();
        assert!(bomb.len() < 64 << 10);
        for (encoding, expected) in [("gzip", 429), ("br", 501)] {
            let json = ("content-type", "application/json");
            let answer = agent.post(HOT_STACKS, &[json, ("content-encoding", encoding)], &bomb);
            assert_eq!(answer.status(), expected);
        }

        block_on(async {
            let (mut client, _) = agent.http2(1 << 20).await;
            for (method, limit) in [
                (HEALTH, 1 << 10),
                (HOT_STACKS, 64 << 10),
                ("querier.v1.QuerierService/Series", 64 << 10),
                ("settings.v1.SettingsService/Set", 64 << 10),
                (
                    "capabilities.v1.FeatureFlagsService/GetFeatureFlags",
                    64 << 10,
                ),
            ] {
                let answer = client.send_request(agent.grpc(method, promise(limit + 1)));
                assert_eq!(code(answer.await).await, Code::OutOfRange, "{method}");
            }
            let mut compressed = agent.grpc(HOT_STACKS, promise(9));
            (compressed.headers_mut()).insert("grpc-encoding", "gzip".parse().unwrap());
            let answer = client.send_request(compressed);
            assert_eq!(code(answer.await).await, Code::Unimplemented);
        });
    }

    #[test]
    fn clients_that_never_read_are_closed_oldest_first() {
        let agent = Agent::start();
        for name in 0..32 {
            let setting = json!({"name": name.to_string(), "value": "x".repeat(64_000)});
            agent.call(&format!("{SETTINGS}/Set"), json!({"setting": setting}));
        }
        block_on(async {
            let get = || agent.grpc(&format!("{SETTINGS}/Get"), empty_message());
            let (mut connections, mut unread) = (Vec::new(), Vec::new());
            // Each answer has 2 MB, so the third connection's go over the limit.
            for _ in 0..3 {
                let (mut client, connection) = agent.http2(1).await;
                for _ in 0..24 {
                    unread.push(client.send_request(get()).await.unwrap());
                }
                connections.push((client, connection));
            }
            (&mut connections[0].1).await.unwrap();
            for (client, _) in &mut connections[1..] {
                let answer = client.send_request(agent.grpc(HEALTH, empty_message()));
                assert_eq!(answer.await.unwrap().status(), 200);
            }
            let (mut reader, _) = agent.http2(1 << 20).await;
            assert_eq!(code(reader.send_request(get()).await).await, Code::Ok);
        });
    }

    #[test]
    fn a_crowd_is_answered_or_refused_and_cannot_lock_others_out() {
        let agent = open_agent(&[]);
        let ask = || {
            let stream = agent.send("GET /absent HTTP/1.1\r\n\r\n");
            assert_eq!(status(stream.try_clone().unwrap()), 404);
            stream
        };
        let _idle: Vec<_> = (0..300).map(|_| ask()).collect();
        block_on(async {
            let mut calls = JoinSet::new();
            for _ in 0..20 {
                let (mut client, _) = agent.http2(1 << 20).await;
                for _ in 0..30 {
                    let answer = client.send_request(agent.grpc(HOT_STACKS, empty_message()));
                    calls.spawn(async { code(answer.await).await });
                }
            }
            let codes = calls.join_all().await;
            // On a stalled machine, a query may run out of time.
            let expected = [
                Code::Ok,
                Code::ResourceExhausted,
                Code::DeadlineExceeded,
                Code::Unavailable,
            ];
            assert!(
                codes.iter().all(|code| expected.contains(code)),
                "{codes:?}"
            );
            assert!(codes.contains(&Code::Ok));
        });
        agent.wait_for_samples();
        agent.call(HOT_STACKS, json!({}));
    }

    #[test]
    fn another_sites_page_reads_nothing_even_without_tokens() {
        let agent = open_agent(&["--allow-host", "Profiler.test."]);
        for (host, expected) in [
            ("localhost", 200),
            ("[::1]:4747", 200),
            ("10.1.2.3", 200),
            ("PROFILER.test:80", 200),
            ("localhost.other.test", 403),
            ("127.0.0.1.other.test", 403),
            ("", 403),
        ] {
            let request = format!("GET /metrics HTTP/1.1\r\nHost: {host}\r\n\r\n");
            assert_eq!(status(agent.send(&request)), expected, "{host}");
        }
        in_browser("origins.js", &agent);
    }
}
