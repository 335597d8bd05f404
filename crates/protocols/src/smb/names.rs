//! What EVE calls SMB's numbers. One without a name is written in decimal.

use std::sync::LazyLock;

use super::header::{Command, Outcome};

const V2_COMMANDS: &str = "NEGOTIATE_PROTOCOL SESSION_SETUP SESSION_LOGOFF TREE_CONNECT \
    TREE_DISCONNECT CREATE CLOSE FLUSH READ WRITE LOCK IOCTL CANCEL KEEPALIVE FIND CHANGE_NOTIFY \
    GET_INFO SET_INFO OPLOCK_BREAK";

/// Each run of names, with the number of its first.
const V1_COMMANDS: &[(u8, &str)] = &[
    (
        0x00,
        "CREATE_DIRECTORY DELETE_DIRECTORY OPEN CREATE CLOSE FLUSH DELETE RENAME QUERY_INFORMATION \
        SET_INFORMATION READ WRITE LOCK_BYTE_RANGE UNLOCK_BYTE_RANGE CREATE_TEMPORARY CREATE_NEW \
        CHECK_DIRECTORY PROCESS_EXIT SEEK LOCK_AND_READ WRITE_AND_UNLOCK",
    ),
    (0x24, "LOCKING_ANDX TRANS"),
    (0x2b, "ECHO WRITE_AND_CLOSE OPEN_ANDX READ_ANDX WRITE_ANDX"),
    (0x32, "TRANS2 TRANS2_SECONDARY FIND_CLOSE2"),
    (0x71, "TREE_DISCONNECT NEGOTIATE_PROTOCOL SESSION_SETUP_ANDX LOGOFF_ANDX TREE_CONNECT_ANDX"),
    (0x80, "QUERY_INFO_DISK"),
    (0xa0, "NT_TRANS NT_TRANS_SECONDARY NT_CREATE_ANDX"),
    (0xa4, "NT_CANCEL"),
];

/// The controls of MS-SMB2 and MS-FSCC that are sent to a server.
const CONTROLS: &[(u32, &str)] = &[
    (0x0006_0194, "DFS_GET_REFERRALS"),
    (0x0006_01b0, "DFS_GET_REFERRALS_EX"),
    (0x0009_0028, "IS_VOLUME_MOUNTED"),
    (0x0009_002c, "IS_PATHNAME_VALID"),
    (0x0009_003c, "GET_COMPRESSION"),
    (0x0009_0060, "FILESYSTEM_GET_STATISTICS"),
    (0x0009_0064, "GET_NTFS_VOLUME_DATA"),
    (0x0009_0073, "GET_RETRIEVAL_POINTERS"),
    (0x0009_008f, "FIND_FILES_BY_SID"),
    (0x0009_009c, "GET_OBJECT_ID"),
    (0x0009_00a4, "SET_REPARSE_POINT"),
    (0x0009_00a8, "GET_REPARSE_POINT"),
    (0x0009_00c0, "CREATE_OR_GET_OBJECT_ID"),
    (0x0009_00c4, "SET_SPARSE"),
    (0x0009_027c, "GET_INTEGRITY_INFORMATION"),
    (0x0009_0284, "QUERY_FILE_REGIONS"),
    (0x0009_0300, "QUERY_SHARED_VIRTUAL_DISK_SUPPORT"),
    (0x0009_0304, "SVHDX_SYNC_TUNNEL_REQUEST"),
    (0x0009_0350, "STORAGE_QOS_CONTROL"),
    (0x0009_0364, "SVHDX_ASYNC_TUNNEL_REQUEST"),
    (0x0009_40cf, "QUERY_ALLOCATED_RANGES"),
    (0x0009_4264, "OFFLOAD_READ"),
    (0x0009_80c8, "SET_ZERO_DATA"),
    (0x0009_8208, "FILE_LEVEL_TRIM"),
    (0x0009_8268, "OFFLOAD_WRITE"),
    (0x0009_c040, "SET_COMPRESSION"),
    (0x0009_c280, "SET_INTEGRITY_INFORMATION"),
    (0x0011_0018, "PIPE_WAIT"),
    (0x0011_400c, "PIPE_PEEK"),
    (0x0011_c017, "PIPE_TRANSCEIVE"),
    (0x0014_0078, "SRV_REQUEST_RESUME_KEY"),
    (0x0014_01d4, "LMR_REQUEST_RESILIENCY"),
    (0x0014_01fc, "QUERY_NETWORK_INTERFACE_INFO"),
    (0x0014_0200, "VALIDATE_NEGOTIATE_INFO_224"),
    (0x0014_0204, "VALIDATE_NEGOTIATE_INFO"),
    (0x0014_4064, "SRV_ENUMERATE_SNAPSHOTS"),
    (0x0014_40f2, "SRV_COPYCHUNK"),
    (0x0014_41bb, "SRV_READ_HASH"),
    (0x0014_80f2, "SRV_COPYCHUNK_WRITE"),
];

/// Sorted. They are those without a facility in mingw-w64's `ntstatus.h`, which is in the public domain.
static STATUSES: LazyLock<Vec<(u32, &str)>> = LazyLock::new(|| {
    let lines = include_str!("statuses.txt").lines().filter_map(|line| line.split_once(' '));
    lines.filter_map(|(code, name)| Some((u32::from_str_radix(code, 16).ok()?, name))).collect()
});

fn named(prefix: &str, name: Option<&str>, number: impl ToString) -> String {
    name.map_or_else(|| number.to_string(), |name| [prefix, name].concat())
}

fn look_up(table: &[(u32, &'static str)], code: u32) -> Option<&'static str> {
    Some(table[table.binary_search_by_key(&code, |it| it.0).ok()?].1)
}

pub fn command(command: Command) -> String {
    match command {
        Command::V1(code) => {
            let run = V1_COMMANDS.iter().rfind(|run| run.0 <= code);
            let name = run.and_then(|(first, names)| names.split(' ').nth((code - first).into()));
            named("SMB1_COMMAND_", name, code)
        }
        Command::V2(code) => named("SMB2_COMMAND_", V2_COMMANDS.split(' ').nth(code.into()), code),
    }
}

pub fn control(code: u32) -> String {
    named("FSCTL_", look_up(CONTROLS, code), code)
}

pub fn dialect(code: u16) -> String {
    match code {
        0x02ff => "2.??".into(),
        0x0202 | 0x0210 | 0x0222 | 0x0224 | 0x0300 | 0x0302 | 0x0310 | 0x0311 => {
            format!("{:x}.{:02x}", code >> 8, code & 0xff)
        }
        _ => code.to_string(),
    }
}

/// The name and the code.
pub fn outcome(outcome: Outcome) -> (String, String) {
    const OF_DOS: &str = "SUCCESS BAD_FUNC BAD_FILE BAD_PATH TOO_MANY_OPEN_FILES ACCESS_DENIED";
    const OF_SERVER: &[(u32, &str)] =
        &[(1, "ERROR"), (2, "BADPW"), (3, "BADTYPE"), (4, "ACCESS"), (91, "BADUID")];
    match outcome {
        Outcome::Nt(code) => {
            (named("STATUS_", look_up(&STATUSES, code), code), format!("{code:#x}"))
        }
        Outcome::Dos { class, code } => {
            let name = match class {
                1 => named("DOS_", OF_DOS.split(' ').nth(code.into()), code),
                2 => named("SRV_", look_up(OF_SERVER, code.into()), code),
                _ => format!("UNKNOWN_{class:02x}_{code:04x}"),
            };
            (name, format!("{code:#06x}"))
        }
    }
}
