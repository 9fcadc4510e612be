//! What a backend's name means, and what such a backend can do.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use opgauge_runtime::internal::backends;

use super::onnx::{ONNX_RUNTIME, Runtime};
use super::remote::address::Address;
use crate::bound::Numerics;
use crate::support::text::suggestion;

const OTHER_NAMES: [&str; 15] = [
    "executorch",
    "xnnpack",
    "torch",
    "torch:DEVICE",
    "onnxruntime",
    "openvino",
    "tvm",
    "onnx:FILE",
    "plugin:FILE",
    "delegate:FILE",
    "python:FILE",
    "cmd:PROGRAM",
    "worker:PROGRAM",
    "rpc://HOST:PORT/B",
    "tracker://HOST:PORT/KEY/B",
];
/// The cases that are exported together. More would save little, and fail together more often.
const EXPORTED_TOGETHER: usize = 24;
/// Its `XNN_EXTRA_BYTES`.
const XNNPACK_PADDING: u32 = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Spec {
    BuiltIn(&'static str),
    Plugin(PathBuf),
    Worker(PathBuf),
    ExecuTorch,
    /// With its device, unless that is the CPU.
    Torch(Option<String>),
    Python(PathBuf),
    Command(String),
    Xnnpack,
    Delegate(PathBuf),
    Onnx(Runtime),
    /// With the backend on the device, unless only the device knows its name.
    Remote(Address, Option<Box<Self>>),
}

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// How long one small case may take unless the user says otherwise.
    pub timeout: Duration,
    /// Its profile, unless an expectation file changes that.
    pub numerics: Numerics,
    /// Its workers are on this machine and on our executor, so a trace outlives their death.
    pub traces: bool,
    /// It is PyTorch, whose known bugs the oracle marks.
    pub is_reference: bool,
    pub uses_python: bool,
    /// It can put a case through ExecuTorch's exporter.
    pub has_exporter: bool,
    pub takes_onnx: bool,
    /// If it compiles each program: how many can be generated, to choose from, in a small part of that time.
    pub choices: Option<u64>,
    /// The bytes after an input that it may read, unless an expectation file says otherwise.
    pub padding: u32,
    /// How many programs [`Runner::prepare`](super::Runner::prepare) should get at once.
    pub batch_size: usize,
    /// The most cases that are sent before the first is answered, if its worker takes that.
    pub in_flight: u64,
    /// It prepares weights or fuses calls, so its cases are layers and models too.
    pub rewrites_graphs: bool,
}

impl Capabilities {
    /// Whether each new program goes through an exporter first, which costs a thousand runs.
    pub fn exports(&self) -> bool {
        self.batch_size > 1
    }

    /// Whether a changed case costs so much that there is never time to shrink every failure.
    pub fn is_slow(&self) -> bool {
        self.exports() || self.choices.is_some()
    }
}

impl Spec {
    pub fn parse(name: &str) -> Result<Self> {
        Ok(match name.split_once(':') {
            Some(("plugin" | "delegate" | "python" | "worker" | "onnx", "")) => {
                bail!("{name} names no file")
            }
            Some(("torch", "")) => bail!("{name} names no device"),
            Some(("torch", device)) => Self::Torch((device != "cpu").then(|| device.into())),
            Some(("plugin", file)) => Self::Plugin(file.into()),
            Some(("worker", file)) => Self::Worker(file.into()),
            Some(("python", file)) => Self::Python(file.into()),
            Some(("delegate", file)) => Self::Delegate(file.into()),
            Some(("onnx", file)) => Self::Onnx(Runtime::File(file.into())),
            Some(("cmd", line)) => Self::Command(line.into()),
            Some(("rpc" | "tracker", rest)) if rest.starts_with("//") => {
                let address = Address::parse(name)?;
                let inner = Self::parse(&address.backend).ok();
                Self::Remote(address, inner.map(Box::new))
            }
            _ if name == "executorch" => Self::ExecuTorch,
            _ if name == "xnnpack" => Self::Xnnpack,
            _ if name == ONNX_RUNTIME => Self::Onnx(Runtime::Library),
            _ if name == "openvino" => Self::Onnx(Runtime::OpenVino),
            _ if name == "tvm" => Self::Onnx(Runtime::Tvm),
            _ if name == "torch" => Self::Torch(None),
            _ => match backends::names().find(|&own| own == name) {
                Some(name) => Self::BuiltIn(name),
                None => {
                    let names: Vec<_> = backends::names().chain(OTHER_NAMES).collect();
                    let hint = suggestion(name, names.iter().copied());
                    bail!("unknown backend {name:?}{hint} (the backends are {})", names.join(", "))
                }
            },
        })
    }

    pub fn runs_on_executorch(&self) -> bool {
        matches!(self, Self::ExecuTorch | Self::Xnnpack | Self::Delegate(_))
    }

    /// The backend on the device if it is remote, or else itself.
    pub fn innermost(&self) -> &Self {
        if let Self::Remote(_, Some(inner)) = self { inner } else { self }
    }

    pub fn capabilities(&self) -> Capabilities {
        let seconds = |count| Some(Duration::from_secs(count));
        let timeout = match (self, self.innermost()) {
            (_, Self::BuiltIn(name)) => backends::default_timeout(name),
            (_, Self::Plugin(_)) => backends::default_timeout("plugin:"),
            (Self::Worker(_) | Self::ExecuTorch | Self::Onnx(Runtime::Library), _) => seconds(3),
            (Self::Torch(None), _) => seconds(5),
            // A device may compile each kernel at its first use.
            (Self::Torch(Some(_)), _) => None,
            (Self::Python(_) | Self::Xnnpack | Self::Delegate(_) | Self::Onnx(_), _) => seconds(10),
            (Self::Command(_) | Self::Remote(..) | Self::BuiltIn(_) | Self::Plugin(_), _) => None,
        };
        let exports = matches!(self, Self::Xnnpack | Self::Delegate(_));
        let uses_python = match self {
            Self::ExecuTorch
            | Self::Torch(_)
            | Self::Python(_)
            | Self::Xnnpack
            | Self::Delegate(_)
            | Self::Onnx(_) => true,
            Self::BuiltIn(_)
            | Self::Plugin(_)
            | Self::Worker(_)
            | Self::Command(_)
            | Self::Remote(..) => false,
        };
        Capabilities {
            uses_python,
            padding: if *self.innermost() == Self::Xnnpack { XNNPACK_PADDING } else { 0 },
            // A command or a device may be slow for any reason.
            timeout: timeout.unwrap_or(Duration::from_secs(30)),
            numerics: match self.innermost() {
                Self::BuiltIn("webgpu") => Numerics::WGSL,
                Self::Xnnpack => Numerics::XNNPACK,
                Self::Onnx(Runtime::OpenVino) => Numerics::OPENVINO,
                Self::Onnx(_) => Numerics::ONNX,
                _ => Numerics::STRICT,
            },
            has_exporter: exports || *self == Self::ExecuTorch,
            takes_onnx: matches!(self.innermost(), Self::Onnx(_)),
            choices: match self.innermost() {
                Self::Onnx(Runtime::OpenVino) => Some(4),
                Self::Onnx(Runtime::Tvm) => Some(32),
                _ => None,
            },
            traces: matches!(self, Self::BuiltIn(_) | Self::Plugin(_) | Self::Worker(_)),
            is_reference: *self.innermost() == Self::Torch(None),
            in_flight: if matches!(self, Self::Remote(..)) { 1024 } else { 64 },
            rewrites_graphs: exports || *self.innermost() == Self::BuiltIn("cpu"),
            batch_size: if exports { EXPORTED_TOGETHER } else { 1 },
        }
    }
}
