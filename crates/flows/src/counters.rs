//! A stage's statistics, each declared once.

/// Whether a statistic only grows, or says how things stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterKind {
    Total,
    Gauge,
}

/// One statistic of [`Counters`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: CounterKind,
    pub value: u64,
}

/// Declares the struct `Counters` of a stage. Each comment is also the help that users see.
#[macro_export]
macro_rules! counters {
    ($(#[doc = $help:literal] $name:ident: $kind:ident,)*) => {
        /// What this stage has seen, and what it holds. Those of several engines add up.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counters {
            $(#[doc = $help] pub $name: u64,)*
        }

        impl Counters {
            pub fn iter(&self) -> impl Iterator<Item = $crate::Counter> + use<> {
                [$($crate::Counter {
                    name: stringify!($name),
                    help: $help.trim_ascii(),
                    kind: $crate::CounterKind::$kind,
                    value: self.$name,
                },)*]
                .into_iter()
            }

            /// Without the gauges: what remains of an engine that is gone.
            pub fn totals(&self) -> Self {
                Self {
                    $($name: match $crate::CounterKind::$kind {
                        $crate::CounterKind::Total => self.$name,
                        $crate::CounterKind::Gauge => 0,
                    },)*
                }
            }
        }

        impl std::ops::AddAssign for Counters {
            fn add_assign(&mut self, other: Self) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

counters! {
    /// Packets given to the engine.
    packets: Total,
    /// Bytes in those packets.
    bytes: Total,
    /// IP packets with a header that is cut short or impossible.
    malformed_packets: Total,
    /// Packets taken out of a tunnel.
    tunnel_packets: Total,
    /// Packets in tunnels nested too deep to open.
    tunnel_depth_hits: Total,
    /// Inline packets dropped.
    dropped_packets: Total,
    /// Flows being tracked.
    flows: Gauge,
    /// Flows begun.
    flows_created: Total,
    /// Flows ended early to make room for a new one.
    flow_cap_hits: Total,
    /// Bytes held in TCP streams.
    stream_memory: Gauge,
    /// Times that a stream gave up its buffers for lack of memory.
    stream_cap_hits: Total,
    /// Holes in TCP streams that were given up on.
    stream_gaps: Total,
    /// TCP segments that contradict data seen before.
    stream_conflicts: Total,
    /// TCP packets that do not fit their connection, and were inspected alone.
    stream_strays: Total,
    /// IP fragments seen.
    fragments: Total,
    /// IP datagrams put together from fragments.
    datagrams_reassembled: Total,
    /// Bytes held in unfinished datagrams.
    fragment_memory: Gauge,
    /// Unfinished datagrams forgotten, or fragments dropped, for lack of memory.
    fragment_cap_hits: Total,
    /// Bytes held by the protocols' parsers.
    app_memory: Gauge,
    /// Times that a parser gave up its messages for lack of memory.
    app_cap_hits: Total,
}

impl Counters {
    /// How often bytes were forgotten for want of memory.
    pub fn memory_cap_hits(&self) -> u64 {
        self.stream_cap_hits + self.app_cap_hits + self.fragment_cap_hits
    }
}
