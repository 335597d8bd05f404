//! Filters on single sockets, for `sansock` and for the daemon's service to it.

pub mod descriptors;
mod options;
mod plan;
pub mod request;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use libbpf_rs::libbpf_sys::bpf_prog_get_fd_by_id;
use libbpf_rs::{MapCore, MapFlags, MapHandle, Object, ObjectBuilder, ProgramType};
use sanitizer_abi::ReprC;
use sanitizer_abi::socket_filter::{MAX_KNOCKERS, SocketCounters};

use crate::error::{Doing, Error, checked, log_libbpf};
pub use options::{Instruction, attach_classic, is_locked, transport_of};
pub use plan::{Plan, Table, Transport};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/socket_filter.o"));
const KNOCK_MAPS: [&str; 2] = ["knockers", "admitted"];

/// Loads the filters of one program's sockets, which share what they know of knocks.
#[derive(Default)]
pub struct Loader {
    first: Option<Object>,
}

/// A filter that is on no socket yet.
pub struct Loaded {
    program: OwnedFd,
    filter: Filter,
}

/// A view of a filter. Its sockets keep it alive, and this does not.
pub struct Filter {
    /// The kernel's id of its program.
    pub id: u32,
    counters: MapHandle,
}

impl Loader {
    pub fn load(&mut self, plan: &Plan) -> Result<Loaded, Error> {
        self.try_load(plan).doing("load the socket filter")
    }

    fn try_load(&mut self, plan: &Plan) -> libbpf_rs::Result<Loaded> {
        log_libbpf();
        let Table { ranges, checks } = &plan.table;
        let mut open = ObjectBuilder::default().open_memory(OBJECT)?;
        for mut map in open.maps_mut() {
            match &*map.name().to_string_lossy().into_owned() {
                "source_ranges" => map.set_max_entries(ranges.len() as u32)?,
                "source_checks" => map.set_max_entries(checks.len() as u32)?,
                name if KNOCK_MAPS.contains(&name) && plan.knocks > 0 => match &self.first {
                    Some(first) => map.reuse_fd(map_named(first, name)?.as_fd())?,
                    None => map.set_max_entries(MAX_KNOCKERS as u32)?,
                },
                _ => {}
            }
        }
        let object = open.load()?;
        fill(&map_named(&object, "socket_settings")?, &[plan.settings()])?;
        fill(&map_named(&object, "source_ranges")?, ranges)?;
        fill(&map_named(&object, "source_checks")?, checks)?;

        let program = object.progs().next().ok_or(io::Error::from(io::ErrorKind::NotFound))?;
        let program = program.as_fd().try_clone_to_owned()?;
        let filter = Filter {
            id: libbpf_rs::Program::id_from_fd(program.as_fd())?,
            counters: map_named(&object, "socket_counters")?,
        };
        self.first.get_or_insert(object);
        Ok(Loaded { program, filter })
    }
}

fn map_named(object: &Object, name: &str) -> libbpf_rs::Result<MapHandle> {
    let map = object.maps().find(|map| map.name() == name);
    MapHandle::try_from(&map.ok_or(io::Error::from(io::ErrorKind::NotFound))?)
}

fn fill<T: ReprC>(array: &MapHandle, values: &[T]) -> libbpf_rs::Result<()> {
    let count = values.len() as u32;
    let keys: Vec<_> = (0..count).flat_map(u32::to_ne_bytes).collect();
    array.update_batch(&keys, &plan::bytes_of(values), count, MapFlags::ANY, MapFlags::ANY)
}

impl Loaded {
    /// Attaches it, and locks it there.
    pub fn attach(self, socket: BorrowedFd) -> Result<Filter, Error> {
        options::attach(socket, self.program.as_fd()).doing("attach the filter")?;
        Ok(self.filter)
    }
}

impl Filter {
    /// Whether this process may ask [`Self::is_alive`], which takes CAP_SYS_ADMIN.
    pub fn can_be_followed() -> bool {
        program_exists(0).is_ok()
    }

    /// Whether its socket, or a connection that was accepted from it, is still open.
    pub fn is_alive(&self) -> bool {
        program_exists(self.id).unwrap_or(true)
    }

    pub fn counters(&self) -> Result<SocketCounters, Error> {
        let rows = self.counters.lookup_percpu(&0u32.to_ne_bytes(), MapFlags::ANY);
        let mut sum = SocketCounters::default();
        for row in rows.doing("read a socket's counters")?.unwrap_or_default() {
            let row = SocketCounters::read(&row);
            (sum.passed, sum.dropped) = (sum.passed + row.passed, sum.dropped + row.dropped);
        }
        Ok(sum)
    }
}

fn program_exists(id: u32) -> io::Result<bool> {
    // SAFETY: the call takes no pointer.
    match checked(unsafe { bpf_prog_get_fd_by_id(id) }) {
        Ok(descriptor) => {
            // SAFETY: the descriptor is new, and nothing else has it.
            drop(unsafe { <OwnedFd as std::os::fd::FromRawFd>::from_raw_fd(descriptor) });
            Ok(true)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

/// Loads an application's own filter from an object file, and attaches and locks it on each socket.
/// libbpf explains a refusal on standard error.
pub fn attach_object(path: &Path, sockets: &[BorrowedFd]) -> Result<(), Error> {
    let open = ObjectBuilder::default().open_file(path).doing("read it as a BPF object")?;
    let types: Vec<_> = open.progs().map(|program| program.prog_type()).collect();
    if !matches!(types[..], [ProgramType::SocketFilter]) {
        return Err("it must hold exactly one program, in SEC(\"socket\")").doing("use it");
    }
    let object = open.load().doing("load it, which takes root or CAP_BPF")?;
    for program in object.progs() {
        for &socket in sockets {
            options::attach(socket, program.as_fd()).doing("attach it")?;
        }
    }
    Ok(())
}
