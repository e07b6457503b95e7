//! Ports and Unix sockets.

use std::io;
use std::path::Path;

use tenrec_cluster::net::Io;
use tenrec_core::{Error, Result};
use tokio::net::TcpListener;

pub enum Listener {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(tokio::net::UnixListener, std::path::PathBuf),
}

impl Listener {
    pub fn tcp(host: &str, port: u16) -> Result<Listener> {
        let bound = std::net::TcpListener::bind((host.trim_matches(['[', ']']), port));
        let within = |error| Error::from(error).within(format!("cannot listen on {host}:{port}"));
        let listener = bound.map_err(within)?;
        listener.set_nonblocking(true)?;
        Ok(Listener::Tcp(TcpListener::from_std(listener)?))
    }

    #[cfg(unix)]
    pub fn unix(path: &Path) -> Result<Listener> {
        use std::os::unix::fs::FileTypeExt;
        // A server that has ended leaves its socket behind.
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
            _ = std::fs::remove_file(path);
        }
        let listener = tokio::net::UnixListener::bind(path).map_err(tenrec_fs::about(path))?;
        Ok(Listener::Unix(listener, path.into()))
    }

    #[cfg(not(unix))]
    pub fn unix(_: &Path) -> Result<Listener> {
        tenrec_core::bail!(Unimplemented, "this system has no Unix sockets")
    }

    pub fn address(&self) -> String {
        match self {
            Listener::Tcp(it) => it.local_addr().map(|it| it.to_string()).unwrap_or_default(),
            #[cfg(unix)]
            Listener::Unix(_, path) => path.display().to_string(),
        }
    }

    pub async fn accept(&self) -> io::Result<Box<dyn Io>> {
        Ok(match self {
            Listener::Tcp(listener) => {
                let (socket, _) = listener.accept().await?;
                _ = socket.set_nodelay(true);
                Box::new(socket)
            }
            #[cfg(unix)]
            Listener::Unix(listener, _) => Box::new(listener.accept().await?.0),
        })
    }
}
