//! TLS. In a cluster it is mutual: both sides show a certificate that the cluster's authority has signed.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use tenrec_core::{Error, Result, ensure, err};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig, crypto};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// A connection, with or without TLS.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

#[derive(Clone)]
pub struct Tls {
    connector: TlsConnector,
    acceptor: Acceptor,
}

/// The server's side of TLS.
#[derive(Clone)]
pub struct Acceptor(TlsAcceptor);

/// The items in a PEM text, which the error calls `name`.
fn parse<T: PemObject>(text: &[u8], name: impl Display) -> Result<Vec<T>> {
    let items = T::pem_slice_iter(text).collect::<Result<Vec<T>, _>>().unwrap_or_default();
    ensure!(!items.is_empty(), "{name} is not a PEM file of the right kind");
    Ok(items)
}

fn read<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let text = std::fs::read(path).map_err(|error| Error::from(error).within(path.display()))?;
    parse(&text, path.display())
}

fn trusting(authorities: Vec<CertificateDer<'_>>) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    authorities.into_iter().try_for_each(|authority| roots.add(authority)).map_err(refused)?;
    Ok(Arc::new(roots))
}

#[allow(deprecated, reason = "the other provider is far larger, and slower to build")]
fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn refused(error: impl Display) -> Error {
    err!("the TLS files cannot be used: {error}")
}

impl Acceptor {
    /// With an `authority`, clients must show a certificate that it has signed.
    pub fn from_pem(
        chain: &[u8],
        key: &[u8],
        authority: Option<&[u8]>,
        protocol: &str,
    ) -> Result<Acceptor> {
        let roots = authority.map(|text| trusting(parse(text, "the authority")?)).transpose()?;
        let (chain, key) = (parse(chain, "the certificate")?, parse(key, "the key")?.remove(0));
        Acceptor::new(chain, key, roots, protocol)
    }

    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        roots: Option<Arc<RootCertStore>>,
        protocol: &str,
    ) -> Result<Acceptor> {
        let verifier = match roots {
            Some(roots) => WebPkiClientVerifier::builder_with_provider(roots, provider()).build(),
            None => Ok(WebPkiClientVerifier::no_client_auth()),
        };
        let server = ServerConfig::builder_with_provider(provider());
        let server = server.with_safe_default_protocol_versions().map_err(refused)?;
        let server = server.with_client_cert_verifier(verifier.map_err(refused)?);
        let mut server = server.with_single_cert(chain, key).map_err(refused)?;
        server.alpn_protocols = vec![protocol.into()];
        Ok(Acceptor(Arc::new(server).into()))
    }

    pub async fn accept(&self, socket: impl Io + 'static) -> Result<Box<dyn Io>> {
        Ok(Box::new(self.0.accept(socket).await?))
    }
}

impl Tls {
    /// Reads `ca.crt`, `tls.crt` and `tls.key`, which is how Kubernetes lays out a secret.
    pub fn from_folder(folder: &Path) -> Result<Tls> {
        let roots = trusting(read(&folder.join("ca.crt"))?)?;
        let chain: Vec<CertificateDer<'_>> = read(&folder.join("tls.crt"))?;
        let key: PrivateKeyDer<'_> = read(&folder.join("tls.key"))?.remove(0);
        let client = ClientConfig::builder_with_provider(provider());
        let client = client.with_safe_default_protocol_versions().map_err(refused)?;
        let client = client.with_root_certificates(roots.clone());
        let mut client =
            client.with_client_auth_cert(chain.clone(), key.clone_key()).map_err(refused)?;
        client.alpn_protocols = vec![b"h2".into()];
        let acceptor = Acceptor::new(chain, key, Some(roots), "h2")?;
        Ok(Tls { connector: Arc::new(client).into(), acceptor })
    }

    /// The other side's certificate must name the host of `address`.
    pub(super) async fn connect(&self, socket: TcpStream, address: &str) -> Result<Box<dyn Io>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        match self.connector.connect(name.map_err(refused)?, socket).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(err!(Unauthenticated, "TLS failed: {error}"))
            }
            Err(error) => Err(err!(Unavailable, "TLS failed: {error}")),
        }
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> Result<Box<dyn Io>> {
        self.acceptor.accept(socket).await
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}
