//! What a compile reads besides its job. A result is reused only while all of that is known and the same.
//!
//! A C compiler is asked each time: a *probe* gives the commands that it would run, and the source
//! with every header in it. Other compilers cannot tell, so their source must stand alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::cache::Key;
use super::setup::stamp;
use crate::process::search_path;

/// Options that bring in headers, which a probe sees.
const INCLUDING: [&str; 6] = ["-I", "-iquote", "-isystem", "-idirafter", "-include", "-imacros"];

/// Whether each option is known to have the compiler read no file, or with `headers` none but those.
pub fn are_plain_options<'a>(options: impl IntoIterator<Item = &'a str>, headers: bool) -> bool {
    const READING: [&str; 6] = ["profil", "branch-prob", "plugin", "module", "list", "llvm"];
    let with_value: Vec<_> = INCLUDING.iter().filter(|_| headers).chain(&["-D", "-U"]).collect();
    let mut options = options.into_iter();
    while let Some(option) = options.next() {
        let is_plain = match option.as_bytes() {
            _ if with_value.contains(&&option) => options.next().is_some(),
            _ if with_value.iter().any(|start| option.starts_with(*start)) => true,
            [b'-', b'O' | b'g', ..] => true,
            // With a comma it is meant for another tool, such as the linker.
            [b'-', b'W', ..] => !option.contains(','),
            [b'-', b'f' | b'm', ..] => !READING.iter().any(|word| option.contains(word)),
            _ => {
                ["-std=", "--std=", "-pedantic"].iter().any(|start| option.starts_with(start))
                    || ["-w", "-ansi", "-pipe", "-pthread", "-lm"].contains(&option)
            }
        };
        if !is_plain {
            return false;
        }
    }
    true
}

/// Whether the source has no word by which it could read a file or the clock, even in a comment.
pub fn stands_alone(source: &[u8]) -> bool {
    let joined = String::from_utf8_lossy(source).replace("\\\r\n", "").replace("\\\n", "");
    !["include", "import", "embed", "incbin", "__DATE", "__TIME"]
        .iter()
        .any(|it| joined.contains(it))
}

/// What a probe found.
#[derive(Clone)]
pub struct Inputs {
    pub digest: Key,
    pub files: Vec<PathBuf>,
}

impl Inputs {
    /// `answer` is that of `cc::probe`. Gives nothing if the compile would read more than it shows.
    pub fn of(answer: &[u8], headers: Vec<PathBuf>, scratch: &Path) -> Option<Self> {
        let (commands, source) = answer.split_at(answer.iter().position(|&byte| byte == 0)?);
        // The assembler's own directives, and precompiled headers.
        let text = String::from_utf8_lossy(source);
        if ["incbin", ".include", "pch_preprocess"].iter().any(|word| text.contains(word)) {
            return None;
        }
        // Its name is another each time.
        let scratch = scratch.file_name()?.to_str()?;
        let is_passing = |line: &[u8]| {
            line.starts_with(b"# ") && String::from_utf8_lossy(line).contains(scratch)
        };
        let source = source[1..].split(|&byte| byte == b'\n').filter(|line| !is_passing(line));

        let mut words = Vec::new();
        for command in str::from_utf8(commands).ok()?.lines().filter(|it| it.starts_with(' ')) {
            words.extend(shlex::split(command)?.into_iter().filter(|it| !it.contains(scratch)));
        }
        let named = (!words.is_empty()).then(|| files_named_by(&words))?;
        let stamps: Vec<_> = (named.iter())
            .map(|file| [stamp(file), format!("{:?}", last_change(file)).into()].concat())
            .collect();
        let parts = words.iter().map(String::as_bytes).chain(stamps.iter().map(Vec::as_slice));
        Some(Self { digest: Key::of(parts.chain(source)), files: [named, headers].concat() })
    }
}

/// The tools, objects and libraries in a compiler's commands, with every candidate for a `-l`.
fn files_named_by(words: &[String]) -> Vec<PathBuf> {
    let values = |option| {
        let pairs = words.iter().zip(&words[1..]);
        pairs.filter_map(move |(word, next)| match word.strip_prefix::<&str>(option)? {
            "" => Some(&**next),
            value => Some(value),
        })
    };
    let names = values("-l").flat_map(|name| {
        let shared = format!("lib{name}{}", std::env::consts::DLL_SUFFIX);
        [format!("lib{name}.a"), shared, name.trim_start_matches(':').into()]
    });
    let libraries = names.flat_map(|name| values("-L").map(move |it| Path::new(it).join(&name)));
    let direct = words.iter().flat_map(|word| word.split(['=', '@'])).map(PathBuf::from);
    let tools = ["as", "ld"].into_iter().filter_map(|tool| search_path(tool.as_ref()).next());
    let mut files: Vec<_> = direct.chain(libraries).chain(tools).collect();
    files.sort();
    files.dedup();
    files.retain(|file| file.is_file());
    files
}

/// Whether the files have been as they are since before this time.
pub fn are_settled(files: &[PathBuf], since: SystemTime) -> bool {
    files.iter().all(|file| last_change(file).is_some_and(|change| change < since))
}

/// On Unix it is the time that a copy or a move cannot keep.
fn last_change(file: &Path) -> Option<SystemTime> {
    let metadata = fs::metadata(file).ok()?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let (seconds, nanoseconds) = (metadata.ctime().try_into().ok()?, metadata.ctime_nsec());
        SystemTime::UNIX_EPOCH.checked_add(std::time::Duration::new(seconds, nanoseconds as u32))
    }
    #[cfg(not(unix))]
    metadata.modified().ok()
}
