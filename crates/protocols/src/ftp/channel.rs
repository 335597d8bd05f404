//! Follows what the control connection agrees on for its next data connection.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::address::Listener;
use super::data::COMMANDS;
use super::exchange::Exchange;
use super::keywords::Odd;
use crate::Direction::ToServer;
use crate::announcement::{Errand, Ticket};
use crate::{Announcement, AppProtocol, Endpoints};

pub struct Channel {
    client: IpAddr,
    server: IpAddr,
    /// Of the latest data connection that was asked for.
    ticket: Option<Arc<Ticket>>,
    is_active: bool,
    /// No command has used that connection yet.
    is_fresh: bool,
    pub announcements: VecDeque<Announcement>,
}

impl Channel {
    pub fn new(Endpoints { client, server, .. }: &Endpoints) -> Self {
        let (ticket, is_active, is_fresh, announcements) = Default::default();
        Self {
            client: client.ip(),
            server: server.ip(),
            ticket,
            is_active,
            is_fresh,
            announcements,
        }
    }

    pub fn take_command(&mut self, exchange: &mut Exchange) {
        if exchange.is(&["PASV", "EPSV"]) {
            exchange.ticket = Some(self.renew(false));
        } else if let Some(Listener { port, .. }) = active_listener(exchange) {
            let ticket = self.renew(true);
            self.announce((self.client, port), self.server, &ticket);
            (exchange.port, exchange.ticket) = (Some(port), Some(ticket));
        } else if let Some(&(command, _)) = COMMANDS.iter().find(|(it, _)| exchange.is(&[it])) {
            self.take_errand(command, exchange);
        }
    }

    fn take_errand(&mut self, command: &'static str, exchange: &mut Exchange) {
        let name = match (command, &exchange.argument[..]) {
            ("LIST" | "NLST" | "MLSD", _) => None,
            ("STOU", []) => Some(b"<stou>".to_vec()),
            (_, []) => return exchange.note(ToServer, Odd::FileWithoutName),
            (_, name) => Some(name.to_vec()),
        };
        if !std::mem::take(&mut self.is_fresh) {
            exchange.note(ToServer, Odd::FileBeforePort);
        }
        let Some(ticket) = &self.ticket else { return };
        let is_upload = matches!(command, "STOR" | "STOU" | "APPE");
        let errand = Errand { command, name, listener_sends: is_upload == self.is_active };
        if !ticket.has_errand() {
            ticket.set(Some(errand.clone()));
        }
        (exchange.ticket, exchange.errand) = (Some(ticket.clone()), Some(errand));
    }

    pub fn take_reply(&mut self, exchange: &mut Exchange, code: u16, text: &[u8]) {
        let passive = match code {
            227 => Listener::of_numbers(text),
            229 => Listener::of_fields(text),
            _ => None,
        };
        if let Some(Listener { host, port }) = passive {
            let ticket = exchange.ticket.take().unwrap_or_else(|| self.renew(false));
            // Behind a NAT the host that is named is not the one that is seen, and clients use either.
            for host in host.filter(|it| *it != self.server).into_iter().chain([self.server]) {
                self.announce((host, port), self.client, &ticket);
            }
            exchange.port = Some(port);
            return;
        }
        let Some(ticket) = &exchange.ticket else { return };
        match (&exchange.errand, code, active_listener(exchange)) {
            // Of several commands for one connection, that which the server takes up counts.
            (Some(errand), 100..200, _) => ticket.set(Some(errand.clone())),
            (Some(_), 400.., _) => ticket.set(None),
            (_, 200..300, Some(Listener { host: Some(host), port })) if host != self.client => {
                self.announce((host, port), self.server, ticket);
            }
            _ => {}
        }
    }

    fn renew(&mut self, is_active: bool) -> Arc<Ticket> {
        (self.is_active, self.is_fresh) = (is_active, true);
        self.ticket.insert(Arc::default()).clone()
    }

    fn announce(&mut self, listener: (IpAddr, u16), caller: IpAddr, ticket: &Arc<Ticket>) {
        let (listener, ticket) = (SocketAddr::from(listener), ticket.clone());
        let protocol = const { AppProtocol::named("ftp-data") };
        self.announcements.push_back(Announcement { protocol, listener, caller, ticket });
    }
}

fn active_listener(exchange: &Exchange) -> Option<Listener> {
    match exchange.command.as_deref()? {
        b"PORT" => Listener::of_numbers(&exchange.argument),
        b"EPRT" => Listener::of_fields(&exchange.argument),
        _ => None,
    }
}
