//! A session's files. They lie side by side in its folder, and no name leads out of it.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use opgauge_runtime::rpc::{Functions, Value};

use super::backends::function;

const MOST_FILES: usize = 1024;

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    /// The most bytes in all its files.
    limit: u64,
}

impl Folder {
    pub fn new(path: PathBuf, limit: u64) -> Self {
        Self { path, limit }
    }

    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let plain = name.strip_prefix("./").unwrap_or(name);
        ensure!(
            !matches!(plain, "" | "." | "..") && !plain.contains(['/', '\0']),
            "{name:?} is not a plain file name; a session has only the files in its own folder"
        );
        Ok(self.path.join(plain))
    }

    fn upload(&self, args: &[Value]) -> Result<Value> {
        let [name, contents] = Value::exactly(args)?;
        let (name, contents) = (name.text()?, contents.bytes()?);
        let (path, mut count, mut size) = (self.file(name)?, 1, contents.len() as u64);
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.path() != path {
                (count, size) = (count + 1, size + entry.metadata()?.len());
            }
        }
        ensure!(
            count <= MOST_FILES && size <= self.limit,
            "{name}: a session's limit is {MOST_FILES} files, of {} bytes together",
            self.limit
        );
        crate::support::files::write(&path, contents).map(Value::from)
    }

    fn download(&self, args: &[Value]) -> Result<Value> {
        let [name] = Value::exactly(args)?;
        let name = name.text()?;
        Ok(fs::read(self.file(name)?).with_context(|| name.to_owned())?.into())
    }

    fn remove(&self, args: &[Value]) -> Result<Value> {
        let [name] = Value::exactly(args)?;
        let name = name.text()?;
        match fs::remove_file(self.file(name)?) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(error).context(name.to_owned())
            }
            _ => Ok(Value::None),
        }
    }

    fn list(&self, args: &[Value]) -> Result<Value> {
        let [name] = Value::exactly(args)?;
        ensure!(matches!(name.text()?, "" | "." | "./"), "a session has only the folder \".\"");
        let names =
            fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().display().to_string()));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.sort();
        Ok(names.join(",").into())
    }

    pub fn offer(&self, functions: &mut Functions) {
        type Operation = fn(&Folder, &[Value]) -> Result<Value>;
        let operations: [(&str, Operation); 4] = [
            ("upload", Self::upload),
            ("download", Self::download),
            ("remove", Self::remove),
            ("listdir", Self::list),
        ];
        for (name, operation) in operations {
            let folder = self.clone();
            functions.set(
                format!("tvm.rpc.server.{name}"),
                function(move |args| operation(&folder, args)),
            );
        }
    }
}
