//! Follows what the control connection agrees on for its next data connection.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::address::Listener;
use super::data::COMMANDS;
use super::exchange::Exchange;
use super::keywords::Odd;
use crate::Direction::ToServer;
use crate::ticket::{Errand, Ticket};
use crate::{Announcement, AppProtocol, Endpoints};

pub struct Channel {
    client: IpAddr,
    server: IpAddr,
    /// The latest data connection that was asked for, and the one that holds if the server refuses that.
    latest: Option<Connection>,
    previous: Option<Connection>,
    pub announcements: VecDeque<Announcement>,
}

struct Connection {
    ticket: Arc<Ticket>,
    is_active: bool,
    /// No command has used it yet.
    is_fresh: bool,
    /// Where it is expected. Behind a NAT the host that is named is not the one that is seen, and
    /// either may be called.
    listeners: Vec<SocketAddr>,
}

impl Channel {
    pub fn new(Endpoints { client, server, .. }: &Endpoints) -> Self {
        let (latest, previous, announcements) = Default::default();
        Self { client: client.ip(), server: server.ip(), latest, previous, announcements }
    }

    pub fn take_command(&mut self, exchange: &mut Exchange) {
        if exchange.is(&["PASV", "EPSV"]) {
            exchange.ticket = Some(self.renew(false));
        } else if let Some(Listener { port, .. }) = active_listener(exchange) {
            let ticket = self.renew(true);
            self.expect((self.client, port).into(), true, &ticket);
            (exchange.port, exchange.ticket) = (Some(port), Some(ticket));
        } else if let Some(&(command, _)) = COMMANDS.iter().find(|(it, _)| exchange.is(&[it])) {
            self.take_errand(command, exchange);
        }
    }

    fn take_errand(&mut self, command: &'static str, exchange: &mut Exchange) {
        let name = match (command, &exchange.argument[..]) {
            ("LIST" | "NLST" | "MLSD", _) => None,
            ("STOU", []) => Some(&b"<stou>"[..]),
            (_, []) => return exchange.note(ToServer, Odd::FileWithoutName),
            (_, name) => Some(name),
        };
        let Some(Connection { ticket, is_active, is_fresh, .. }) = &mut self.latest else {
            return exchange.note(ToServer, Odd::FileBeforePort);
        };
        let is_upload = matches!(command, "STOR" | "STOU" | "APPE");
        let errand = Errand::new(command, name, is_upload == *is_active);
        ticket.ask(errand.clone());
        (exchange.ticket, exchange.errand) = (Some(ticket.clone()), Some(errand));
        if !std::mem::take(is_fresh) {
            exchange.note(ToServer, Odd::FileBeforePort);
        }
        self.announce_again();
    }

    pub fn take_reply(&mut self, exchange: &mut Exchange, code: u16, text: &[u8]) {
        let passive = match code {
            227 => Listener::of_numbers(text),
            229 => Listener::of_fields(text),
            _ => None,
        };
        if let Some(Listener { host, port }) = passive {
            let ticket = exchange.ticket.take().unwrap_or_else(|| self.renew(false));
            for host in host.filter(|it| *it != self.server).into_iter().chain([self.server]) {
                self.expect((host, port).into(), false, &ticket);
            }
            exchange.port = Some(port);
            return;
        }
        let Some(ticket) = &exchange.ticket else { return };
        match (&exchange.errand, code, active_listener(exchange)) {
            // Of several commands for one connection, that which the server takes up counts.
            (Some(errand), 100..200, _) => ticket.confirm(errand.clone()),
            (Some(_), 400.., _) => ticket.refuse(),
            (None, 400.., _) => self.go_back(ticket),
            (_, 200..300, Some(Listener { host: Some(host), port })) if host != self.client => {
                self.expect((host, port).into(), true, ticket);
            }
            _ => {}
        }
    }

    fn renew(&mut self, is_active: bool) -> Arc<Ticket> {
        let ticket = Arc::<Ticket>::default();
        let new =
            Connection { ticket: ticket.clone(), is_active, is_fresh: true, listeners: Vec::new() };
        self.previous = self.latest.replace(new);
        ticket
    }

    /// The server has refused a connection, and keeps the one before. That gets any errand too.
    fn go_back(&mut self, refused: &Arc<Ticket>) {
        let Some(latest) = self.latest.take_if(|it| Arc::ptr_eq(&it.ticket, refused)) else {
            return;
        };
        self.latest = self.previous.take();
        if let (Some(earlier), Some(mut errand)) = (&self.latest, refused.errand()) {
            errand.listener_sends ^= earlier.is_active != latest.is_active;
            earlier.ticket.ask(errand);
            self.announce_again();
        }
    }

    fn expect(&mut self, listener: SocketAddr, is_active: bool, ticket: &Arc<Ticket>) {
        let mut known = self.latest.iter_mut().chain(&mut self.previous);
        known
            .find(|it| Arc::ptr_eq(&it.ticket, ticket))
            .into_iter()
            .for_each(|it| it.listeners.push(listener));
        self.announcements.push_back(self.announcement(listener, is_active, ticket));
    }

    /// The first announcement may have lapsed by the time that a command uses the connection.
    fn announce_again(&mut self) {
        for Connection { ticket, is_active, listeners, .. } in
            self.latest.iter().filter(|it| !it.ticket.is_used())
        {
            for &listener in listeners {
                self.announcements.push_back(self.announcement(listener, *is_active, ticket));
            }
        }
    }

    fn announcement(
        &self,
        listener: SocketAddr,
        is_active: bool,
        ticket: &Arc<Ticket>,
    ) -> Announcement {
        let (protocol, ticket) = (const { AppProtocol::named("ftp-data") }, ticket.clone());
        Announcement {
            protocol,
            listener,
            caller: if is_active { self.server } else { self.client },
            ticket,
        }
    }
}

fn active_listener(exchange: &Exchange) -> Option<Listener> {
    match exchange.command.as_deref()? {
        b"PORT" => Listener::of_numbers(&exchange.argument),
        b"EPRT" => Listener::of_fields(&exchange.argument),
        _ => None,
    }
}
