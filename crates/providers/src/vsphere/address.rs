//! Which of a guest's addresses is the node's.

use std::net::IpAddr;
use std::str::FromStr;

use poolkeeper_model::{Invalid, invalid};

use super::xml::Element;

#[derive(Clone, Copy, Debug)]
pub struct Subnet {
    base: IpAddr,
    prefix: u32,
}

impl FromStr for Subnet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |(base, prefix): (&str, &str)| {
            Some(Self { base: base.parse().ok()?, prefix: prefix.parse().ok()? })
        };
        let subnet = text.split_once('/').and_then(parse);
        let subnet = subnet.filter(|subnet| subnet.prefix <= width(subnet.base));
        subnet.ok_or_else(|| invalid!("{text:?} is not a subnet; write it like 10.0.8.0/22"))
    }
}

impl Subnet {
    pub fn is_ipv6(self) -> bool {
        self.base.is_ipv6()
    }

    fn holds(self, address: IpAddr) -> bool {
        let network = |address: IpAddr| {
            let bits = match address {
                IpAddr::V4(address) => address.to_bits().into(),
                IpAddr::V6(address) => address.to_bits(),
            };
            bits.checked_shr(width(address).saturating_sub(self.prefix))
        };
        address.is_ipv6() == self.is_ipv6() && network(address) == network(self.base)
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

/// The addresses in `guest.net` that another machine could reach, the likeliest first. Interfaces
/// with no virtual adapter behind them, as a CNI's and Docker's are, have the device -1.
pub fn reachable(interfaces: &Element) -> Vec<IpAddr> {
    let mut found = Vec::new();
    for interface in &interfaces.children {
        let Some(adapter) = interface.value_of::<u32>("deviceConfigId") else { continue };
        let details: Vec<&Element> =
            interface.all("ipConfig").flat_map(|config| config.all("ipAddress")).collect();
        let plain = interface.all("ipAddress").map(|address| address.text.as_str());
        for text in plain.chain(details.iter().map(|detail| detail.text_of("ipAddress"))) {
            let Some(address) = text.parse().ok().filter(|address| !is_local(*address)) else {
                continue;
            };
            // A floating address, such as kube-vip's, has a network of its own.
            let floats = details.iter().any(|detail| {
                detail.text_of("ipAddress") == text
                    && detail.value_of("prefixLength") == Some(width(address))
            });
            found.push((floats, adapter, address));
        }
    }
    found.sort_by_key(|(floats, adapter, _)| (*floats, *adapter));
    found.into_iter().map(|(.., address)| address).collect()
}

/// IPv4 unless the subnet says otherwise: an IPv6 address tends to come before DHCP has answered.
pub fn choose(reachable: &[IpAddr], subnet: Option<Subnet>) -> Option<IpAddr> {
    let fits = |address: &IpAddr| subnet.map_or(address.is_ipv4(), |subnet| subnet.holds(*address));
    reachable.iter().copied().find(fits)
}

fn is_local(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_link_local || address.is_loopback() || address.is_unspecified()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUEST: &str = "<net>
        <nic><ipAddress>172.17.0.1</ipAddress><deviceConfigId>-1</deviceConfigId></nic>
        <nic><ipAddress>192.168.7.3</ipAddress><deviceConfigId>4001</deviceConfigId></nic>
        <nic><ipAddress>fe80::1</ipAddress><ipAddress>169.254.3.3</ipAddress>
          <ipAddress>fd00::5</ipAddress><ipAddress>10.0.8.250</ipAddress>
          <ipAddress>10.0.8.5</ipAddress><deviceConfigId>4000</deviceConfigId>
          <ipConfig><ipAddress><ipAddress>10.0.8.250</ipAddress><prefixLength>32</prefixLength>
          </ipAddress></ipConfig></nic></net>";

    fn chosen(subnet: Option<&str>) -> Option<String> {
        let all = reachable(&Element::parse(GUEST).unwrap());
        choose(&all, subnet.map(|text| text.parse().unwrap())).map(|address| address.to_string())
    }

    #[test]
    fn the_first_adapters_own_ipv4_address_is_the_nodes() {
        assert_eq!(chosen(None).unwrap(), "10.0.8.5");
    }

    #[test]
    fn a_subnet_chooses_among_the_reachable() {
        assert_eq!(chosen(Some("192.168.4.0/22")).unwrap(), "192.168.7.3");
        assert_eq!(chosen(Some("::/0")).unwrap(), "fd00::5");
        assert_eq!(chosen(Some("172.17.0.0/16")), None);
    }
}
