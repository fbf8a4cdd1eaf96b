//! Reads the certificates that `examine.sh` tells, and follows each one's chain.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use poolkeeper_exec::Output;
use poolkeeper_model::{Certificate, Contents, Purpose};
use sha2::{Digest, Sha256};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};
use x509_parser::x509::AttributeTypeAndValue;

pub(super) fn read(output: &Output) -> Vec<Certificate> {
    let blocks: Vec<(&str, Vec<u8>)> = output
        .told_pairs("pem")
        .filter_map(|(path, body)| Some((path, BASE64_STANDARD.decode(body).ok()?)))
        .collect();
    let in_file = |path: &str| -> Vec<X509Certificate> {
        let own = blocks.iter().filter(|(file, _)| *file == path);
        own.filter_map(|(_, der)| Some(X509Certificate::from_der(der).ok()?.1)).collect()
    };
    let needed: Vec<Certificate> = output.told("needs").filter_map(needed).collect();
    let filled = needed.iter().map(|certificate| {
        let authority =
            needed.iter().find(|other| other.purpose == certificate.purpose.authority());
        let authorities = authority.map(|authority| in_file(&authority.path)).unwrap_or_default();
        let contents = contents(&in_file(&certificate.path), &authorities);
        Certificate { contents, ..certificate.clone() }
    });
    filled.collect()
}

fn needed(line: &str) -> Option<Certificate> {
    let [purpose, path, key_path, key] = line.split(' ').collect::<Vec<_>>().try_into().ok()?;
    let purpose: Purpose = serde_json::from_value(purpose.into()).ok()?;
    let (path, key_path, has_key) = (path.to_owned(), key_path.to_owned(), key == "present");
    Some(Certificate { purpose, path, key_path, has_key, contents: None })
}

fn contents(chain: &[X509Certificate], authorities: &[X509Certificate]) -> Option<Contents> {
    let first = chain.first()?;
    let signs = |issuer: &X509Certificate, leaf: &X509Certificate| {
        issuer.public_key() == leaf.public_key()
            || leaf.verify_signature(Some(issuer.public_key())).is_ok()
    };
    let links = chain.windows(2).take_while(|pair| signs(&pair[1], &pair[0])).count();
    let text = |part: &AttributeTypeAndValue| part.as_str().ok().map(str::to_owned);
    let pin = |certificate: &X509Certificate| {
        format!("sha256:{}", hex::encode(Sha256::digest(certificate.public_key().raw)))
    };
    let names = first.subject_alternative_name().ok().flatten();
    let names = names.iter().flat_map(|extension| &extension.value.general_names);
    Some(Contents {
        pins: chain.iter().map(pin).collect(),
        common_name: first.subject().iter_common_name().find_map(text).unwrap_or_default(),
        organizations: first.subject().iter_organization().filter_map(text).collect(),
        names: names.filter_map(name).collect(),
        not_before: Timestamp::from_second(first.validity().not_before.timestamp()).ok()?,
        not_after: Timestamp::from_second(first.validity().not_after.timestamp())
            .unwrap_or(Timestamp::MAX),
        is_chained: chain[..=links].iter().any(|link| authorities.iter().any(|ca| signs(ca, link))),
    })
}

fn name(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from));
            address.ok().map(|address| address.to_string())
        }
        _ => None,
    }
}
