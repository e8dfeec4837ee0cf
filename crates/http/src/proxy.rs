//! Chooses a proxy as curl and Python do. ureq's own choice ignores the scheme, and subdomains.

use std::net::IpAddr;

use ureq::Proxy;
use url::Url;

use crate::WebError;

/// The variable's name, and its value. Lower case wins.
fn variable(name: &str) -> Option<(String, String)> {
    [name.to_lowercase(), name.to_uppercase()].into_iter().find_map(|name| {
        let value = std::env::var(&name).ok().filter(|value| !value.trim().is_empty())?;
        Some((name, value))
    })
}

/// The proxy for `url`, and the variable that named it.
pub(crate) fn for_url(url: &Url) -> Result<Option<(String, Proxy)>, WebError> {
    if variable("no_proxy").is_some_and(|(_, list)| is_exempt(url, &list)) {
        return Ok(None);
    }
    let given = variable(&format!("{}_proxy", url.scheme())).or_else(|| variable("all_proxy"));
    let Some((name, address)) = given else { return Ok(None) };
    match Proxy::new(address.trim()) {
        Ok(proxy) if !address.trim().starts_with("socks") => Ok(Some((name, proxy))),
        // The value may hold a password, so it is not repeated.
        _ => Err(WebError::Setup(format!("{name} is not an HTTP proxy; write http://HOST:PORT"))),
    }
}

fn is_exempt(url: &Url, list: &str) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    list.to_lowercase().split([',', ' ']).any(|entry| {
        let domain = entry.trim_start_matches(['*', '.']);
        let covers = |name: &str| {
            name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        entry == "*"
            || !domain.is_empty() && (covers(host) || covers(&with_port))
            || is_in_network(host, entry).unwrap_or(false)
    })
}

fn is_in_network(host: &str, cidr: &str) -> Option<bool> {
    let (network, prefix_bits) = cidr.split_once('/')?;
    let differing = match (host.parse().ok()?, network.parse().ok()?) {
        (IpAddr::V4(host), IpAddr::V4(network)) => {
            u128::from(host.to_bits() ^ network.to_bits()) << 96
        }
        (IpAddr::V6(host), IpAddr::V6(network)) => host.to_bits() ^ network.to_bits(),
        _ => return None,
    };
    Some(differing.leading_zeros() >= prefix_bits.parse().ok()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_proxy_covers_subdomains_ports_and_networks() {
        let list = "localhost, .Corp.example,mirror.test:8080,10.0.0.0/8,";
        for (url, exempt) in [
            ("http://localhost:1", true),
            ("https://hub.corp.example", true),
            ("https://corp.example", true),
            ("https://notcorp.example", false),
            ("http://mirror.test:8080", true),
            ("http://mirror.test", false),
            ("http://10.9.8.7", true),
            ("http://11.0.0.1", false),
        ] {
            assert_eq!(super::is_exempt(&url.parse().unwrap(), list), exempt, "{url}");
        }
    }
}
