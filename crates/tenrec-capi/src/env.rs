//! TensorFlow's `env.h`: files, clocks, threads and libraries. Paths are local ones.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use crate::prelude::*;
use crate::status::io_error;

#[repr(C)]
pub struct TF_FileStatistics {
    pub length: i64,
    pub mtime_nsec: i64,
    pub is_directory: bool,
}

pub struct TF_WritableFileHandle {
    file: File,
    path: String,
}

/// Texts, one after another.
pub struct TF_StringStream {
    texts: Vec<CString>,
    position: usize,
}

#[repr(C)]
pub struct TF_ThreadOptions {
    /// 0 is the default.
    pub stack_size: usize,
    /// Ignored.
    pub guard_size: usize,
    /// Ignored.
    pub numa_node: c_int,
}

pub struct TF_Thread(JoinHandle<()>);

unsafe fn at_path<T>(path: *const c_char, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let path = text(path, "the path")?;
    work(path.as_ref()).map_err(|error| io_error(error, path))
}

unsafe fn with_file(
    handle: *mut TF_WritableFileHandle,
    work: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<()> {
    let TF_WritableFileHandle { file, path } = arg_mut(handle, "the file")?;
    work(file).map_err(|error| io_error(error, path))
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CreateDir(dirname: *const c_char, status: *mut TF_Status) {
    guard(status, || at_path(dirname, |path| fs::create_dir(path)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteDir(dirname: *const c_char, status: *mut TF_Status) {
    guard(status, || at_path(dirname, |path| fs::remove_dir(path)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteFile(filename: *const c_char, status: *mut TF_Status) {
    guard(status, || at_path(filename, |path| fs::remove_file(path)))
}

/// It follows no links, and stops at the first failure. It then counts the folder as not deleted,
/// and no files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteRecursively(
    dirname: *const c_char,
    undeleted_file_count: *mut i64,
    undeleted_dir_count: *mut i64,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (files, folders) = (
            arg_mut(undeleted_file_count, "the count")?,
            arg_mut(undeleted_dir_count, "the count")?,
        );
        let outcome = at_path(dirname, |path| {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
        });
        (*files, *folders) = (0, outcome.is_err().into());
        outcome
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FileStat(
    filename: *const c_char,
    stats: *mut TF_FileStatistics,
    status: *mut TF_Status,
) {
    guard(status, || {
        let found = at_path(filename, |path| fs::metadata(path))?;
        let mtime_nsec = since_epoch(found.modified()?).as_nanos() as i64;
        *arg_mut(stats, "the place for the statistics")? = TF_FileStatistics {
            length: found.len() as i64,
            mtime_nsec,
            is_directory: found.is_dir(),
        };
        Ok(())
    })
}

/// Makes a file, or empties the one that is there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewWritableFile(
    filename: *const c_char,
    handle: *mut *mut TF_WritableFileHandle,
    status: *mut TF_Status,
) {
    guard(status, || {
        let (handle, path) =
            (arg_mut(handle, "the place for the file")?, text(filename, "the path")?.into());
        *handle =
            create(TF_WritableFileHandle { file: at_path(filename, |it| File::create(it))?, path });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AppendWritableFile(
    handle: *mut TF_WritableFileHandle,
    data: *const c_char,
    length: usize,
    status: *mut TF_Status,
) {
    guard(status, || {
        bytes(data.cast(), length, "the data")
            .and_then(|data| with_file(handle, |file| file.write_all(data)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FlushWritableFile(
    handle: *mut TF_WritableFileHandle,
    status: *mut TF_Status,
) {
    guard(status, || with_file(handle, File::flush))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SyncWritableFile(
    handle: *mut TF_WritableFileHandle,
    status: *mut TF_Status,
) {
    guard(status, || with_file(handle, |file| file.sync_all()))
}

/// Deletes the handle too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_CloseWritableFile(
    handle: *mut TF_WritableFileHandle,
    status: *mut TF_Status,
) {
    TF_FlushWritableFile(handle, status);
    delete(handle)
}

fn stream(paths: &[impl AsRef<Path>]) -> *mut TF_StringStream {
    let bytes = paths.iter().map(|path| path.as_ref().as_os_str().as_encoded_bytes());
    create(TF_StringStream { texts: bytes.flat_map(CString::new).collect(), position: 0 })
}

/// The names in a folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetChildren(
    filename: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_StringStream {
    let names = |path: &Path| {
        fs::read_dir(path)?.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()
    };
    guard(status, || Ok(stream(&at_path(filename, names)?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_GetLocalTempDirectories() -> *mut TF_StringStream {
    stream(&[std::env::temp_dir().join("")])
}

/// False at the end. The texts are valid until `TF_StringStreamDone`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringStreamNext(
    list: *mut TF_StringStream,
    result: *mut *const c_char,
) -> bool {
    let (Some(list), Some(result)) = (list.as_mut(), result.as_mut()) else { return false };
    *result = list.texts.get(list.position).map_or(std::ptr::null(), |text| text.as_ptr());
    list.position += 1;
    !result.is_null()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StringStreamDone(list: *mut TF_StringStream) {
    delete(list)
}

/// The path of a new, empty file. The caller releases the text with `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetTempFileName(extension: *const c_char) -> *mut c_char {
    quietly(|| {
        let extension = text(extension, "the extension")?;
        let dot = if extension.is_empty() { "" } else { "." };
        let name = format!("tenrec-{:016x}{dot}{extension}", RandomState::new().hash_one(()));
        let path = std::env::temp_dir().join(name);
        File::create_new(&path)?;
        malloced(&path.to_string_lossy())
    })
}

/// Since 1970.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NowNanos() -> u64 {
    since_epoch(SystemTime::now()).as_nanos() as u64
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NowMicros() -> u64 {
    TF_NowNanos() / 1_000
}

#[unsafe(no_mangle)]
pub extern "C" fn TF_NowSeconds() -> u64 {
    TF_NowNanos() / 1_000_000_000
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DefaultThreadOptions(options: *mut TF_ThreadOptions) {
    if !options.is_null() {
        options.write(TF_ThreadOptions { stack_size: 0, guard_size: 0, numa_node: -1 });
    }
}

/// Null if the thread cannot be started.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_StartThread(
    options: *const TF_ThreadOptions,
    thread_name: *const c_char,
    work_func: Option<unsafe extern "C" fn(param: *mut c_void)>,
    param: *mut c_void,
) -> *mut TF_Thread {
    /// What a C program's threads have on Linux.
    const DEFAULT_STACK: usize = 8 << 20;
    quietly(|| {
        let (work, param) =
            (work_func.ok_or_else(|| err!("the function is null"))?, param.expose_provenance());
        let stack = options.as_ref().map(|it| it.stack_size).filter(|&size| size > 0);
        let builder =
            thread::Builder::new().name(text(thread_name, "the name").unwrap_or_default().into());
        let run = move || work(std::ptr::with_exposed_provenance_mut(param));
        Ok(create(TF_Thread(builder.stack_size(stack.unwrap_or(DEFAULT_STACK)).spawn(run)?)))
    })
}

/// Waits for the thread, and deletes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_JoinThread(thread: *mut TF_Thread) {
    quietly(|| arg(thread, "the thread").map(|_| drop(Box::from_raw(thread).0.join())))
}

/// A TCP port that was free on loopback just now, or -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_PickUnusedPortOrDie() -> c_int {
    quietly(|| Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port().into()))
}

/// Loads a library, which stays loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_LoadSharedLibrary(
    library_filename: *const c_char,
    status: *mut TF_Status,
) -> *mut c_void {
    guard(status, || {
        let library = libloading::Library::new(text(library_filename, "the path")?);
        Ok(create(library.map_err(|error| err!(NotFound, "{error:?}"))?).cast())
    })
}

/// `handle` must be one that `TF_LoadSharedLibrary` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetSymbolFromLibrary(
    handle: *mut c_void,
    symbol_name: *const c_char,
    status: *mut TF_Status,
) -> *mut c_void {
    guard(status, || {
        let (library, name) = (
            arg(handle.cast::<libloading::Library>(), "the library")?,
            text(symbol_name, "the name")?,
        );
        let symbol = library.get::<*mut c_void>(name.as_bytes());
        symbol.map(|it| *it).map_err(|_| err!(NotFound, "the library has no symbol {name}"))
    })
}
