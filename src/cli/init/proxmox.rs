//! Asks for a Proxmox address, shows the commands that make a token, and looks at the cluster with that token.

use std::{
    io::{self, BufRead, IsTerminal},
    net::{IpAddr, UdpSocket},
};

use anyhow::{Context, anyhow};
use url::Url;

use crate::{
    cli::output::say,
    provider::proxmox::setup::{self, Discovered},
};

pub struct Found {
    pub url: Url,
    pub discovered: Discovered,
    /// This host's address on the way to Proxmox.
    pub local_address: Option<IpAddr>,
}

fn read_line() -> io::Result<Option<String>> {
    io::stdin().lock().lines().next().transpose()
}

pub async fn ask(given: Option<String>) -> anyhow::Result<Option<Found>> {
    let has_person = io::stdin().is_terminal() && io::stdout().is_terminal();
    let address = match given {
        None if has_person => {
            say(
                "The address of a Proxmox host, such as pve1 or 10.0.0.5. Without Proxmox, just press Enter:",
            );
            read_line()?
        }
        given => given,
    };
    let Some(address) = address.filter(|address| !address.trim().is_empty()) else { return Ok(None) };
    let url = setup::url_of(&address).map_err(|rule| anyhow!("the Proxmox address {rule}"))?;
    say(format!(
        "\nPaste this into a root shell on that host. It makes a user, a resource pool, a storage and a token.\n\n{}\n\n\
         Then paste its last line here:",
        setup::commands()
    ));
    loop {
        let line = read_line()?.context("the input ended before the line with the token")?;
        // People paste the line before it too.
        if line.trim().is_empty() || line.trim_end().ends_with(':') {
            continue;
        }
        match setup::look(&url, &line).await {
            Ok(discovered) => {
                return Ok(Some(Found { local_address: address_towards(&url), url, discovered }));
            }
            Err(error) if has_person => say(format!("{error:#}\nPaste the line again, or press Ctrl-C:")),
            Err(error) => return Err(error),
        }
    }
}

/// Connecting a UDP socket picks a route, and sends nothing.
fn address_towards(url: &Url) -> Option<IpAddr> {
    let socket = UdpSocket::bind("0.0.0.0:0").ok()?;
    socket.connect(&*url.socket_addrs(|| None).ok()?).ok()?;
    Some(socket.local_addr().ok()?.ip()).filter(|address| !address.is_loopback())
}
