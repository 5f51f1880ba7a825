//! A TCP relay in front of the API server, which fails as a load balancer can.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use crate::ControlPlane;

pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    /// How many bytes of its answers a new connection carries before it is closed.
    allowance: AtomicUsize,
    accepted: AtomicUsize,
    pipes: Mutex<Vec<Weak<Pipe>>>,
}

struct Pipe {
    sockets: [TcpStream; 2],
    silent: AtomicBool,
}

impl Relay {
    pub fn start(control: &ControlPlane) -> Self {
        let (netns, server) = (control.netns.clone(), ControlPlane::SERVER);
        let listener = netns.enter(|| TcpListener::bind((server.ip(), 0))).unwrap();
        listener.set_nonblocking(true).unwrap();
        let shared =
            Arc::new(Shared { allowance: usize::MAX.into(), accepted: 0.into(), pipes: Mutex::default() });
        let (address, alive) = (listener.local_addr().unwrap(), Arc::downgrade(&shared));
        thread::spawn(move || {
            while let Some(shared) = alive.upgrade() {
                let Ok((client, _)) = listener.accept() else {
                    thread::sleep(Duration::from_millis(5));
                    continue;
                };
                shared.accepted.fetch_add(1, Relaxed);
                if let Ok(upstream) = netns.enter(|| TcpStream::connect(server)) {
                    shared.join(client, upstream);
                }
            }
        });
        Self { address, shared }
    }

    /// The agent's flag for this relay.
    pub fn flag(&self) -> String {
        format!("--api-server=https://{}", self.address)
    }

    pub fn accepted(&self) -> usize {
        self.shared.accepted.load(Relaxed)
    }

    /// The open connections carry nothing from now on, and still acknowledge all that they get.
    pub fn go_silent(&self) {
        self.pipes().iter().for_each(|pipe| pipe.silent.store(true, Relaxed));
    }

    /// Closes the open connections, and each new one after this many bytes of answers.
    pub fn allow(&self, bytes: usize) {
        self.shared.allowance.store(bytes, Relaxed);
        self.pipes().iter().for_each(|pipe| pipe.close());
    }

    pub fn restore(&self) {
        self.shared.allowance.store(usize::MAX, Relaxed);
    }

    fn pipes(&self) -> Vec<Arc<Pipe>> {
        self.shared.pipes.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }
}

impl Shared {
    fn join(&self, client: TcpStream, upstream: TcpStream) {
        let pipe = Arc::new(Pipe { sockets: [client, upstream], silent: false.into() });
        let mut pipes = self.pipes.lock().unwrap();
        pipes.retain(|pipe| pipe.strong_count() > 0);
        pipes.push(Arc::downgrade(&pipe));
        for (from, allowance) in [(0, usize::MAX), (1, self.allowance.load(Relaxed))] {
            let pipe = pipe.clone();
            thread::spawn(move || pipe.carry(from, allowance));
        }
    }
}

impl Pipe {
    fn carry(&self, from: usize, mut allowance: usize) {
        let (mut source, mut sink, mut buffer) =
            (&self.sockets[from], &self.sockets[1 - from], [0; 16 * 1024]);
        _ = sink.set_nodelay(true);
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            if self.silent.load(Relaxed) {
                continue;
            }
            let Some(left) =
                allowance.checked_sub(length).filter(|_| sink.write_all(&buffer[..length]).is_ok())
            else {
                break;
            };
            allowance = left;
        }
        // A silent connection hides even the server's end of it.
        if from == 0 || !self.silent.load(Relaxed) {
            self.close();
        }
    }

    fn close(&self) {
        self.sockets.iter().for_each(|end| _ = end.shutdown(Shutdown::Both));
    }
}
