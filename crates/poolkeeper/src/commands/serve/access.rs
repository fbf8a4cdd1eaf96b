//! The options that say who may reach the server.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use poolkeeper_cluster::random_text;
use poolkeeper_exec::SERVER_TOKEN_VARIABLE;
use poolkeeper_files::site::SiteFile;
use poolkeeper_server::{Keystone, Settings, Tls};

use crate::error::{Error, Result};

const SHORTEST_PUBLIC_TOKEN: usize = 20;

#[derive(Args)]
pub struct Access {
    /// The certificate chain, in PEM; it is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A DNS name by which clients reach the server; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_host)]
    allow_host: Vec<String>,
}

pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    let local = port.map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let address = local.or_else(|_| text.parse());
    address.map_err(|_| "write an address and a port, such as 127.0.0.1:9511")
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let name = Some(text.to_lowercase()).filter(|name| poolkeeper_model::names::is_dns_name(name));
    name.ok_or("write the name alone, such as pools.example.com")
}

impl Access {
    /// With the token, if it is one that was made up and so has to be shown.
    pub fn settings(
        &self,
        address: SocketAddr,
        site: &SiteFile,
    ) -> Result<(Settings, Option<String>)> {
        let is_local = address.ip().is_loopback();
        let files = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = files.map(|(chain, key)| Tls::load(chain, key)).transpose()?;
        if tls.is_none() && !is_local {
            return Err(Error::invalid(format!(
                "on {address} tokens would cross the network in the clear; give --tls-cert and --tls-key, \
                 or listen on 127.0.0.1"
            )));
        }
        let given = std::env::var_os(SERVER_TOKEN_VARIABLE)
            .map(|token| token.to_string_lossy().trim().to_owned());
        let shortest = if is_local { 1 } else { SHORTEST_PUBLIC_TOKEN };
        let is_word = |token: &String| token.bytes().all(|c| c.is_ascii_graphic());
        if given.as_ref().is_some_and(|token| token.len() < shortest || !is_word(token)) {
            return Err(Error::invalid(format!(
                "${SERVER_TOKEN_VARIABLE} must be one word of ASCII, and off loopback {SHORTEST_PUBLIC_TOKEN} \
                 characters or more; make one with: openssl rand -hex 24"
            )));
        }
        // On any other address the output is likely to go to a log that others read, so a generated
        // token is not shown.
        let token = given.clone().unwrap_or_else(|| random_text(40));
        let shown = (given.is_none() && is_local).then(|| token.clone());
        let keystone = site.keystone.clone().map(Keystone::new).transpose()?;
        Ok((Settings { token, keystone, tls, hosts: self.allow_host.clone() }, shown))
    }
}
