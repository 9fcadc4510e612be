//! Operators that users define by a PyTorch function. It is traced into calls that the oracle knows, once for each
//! set of shapes.

mod body;
mod declaration;
mod draw;
mod rounding;
mod tracer;

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, anyhow, bail};
use body::Body;
use declaration::{Argument, Declaration};
use tracer::{Tracer, Untraced};

use crate::backend::{Local, Tools};
use crate::bound::Accepted;
use crate::case::Arg;
use crate::ops::{Answer, Call, Context, Definition, Draw, Further, Operators, Rejection, Scale};
use crate::tensor::dtype::DType;
use crate::tensor::{Array, Class, Drawn, Shape};

/// The sizes at which a reference is first tried. It may take only some.
const PROBES: [usize; 8] = [2, 4, 3, 1, 16, 32, 64, 128];
/// Of this many sizes that were drawn, the reference must have taken a tenth.
const TELLING_DRAWS: u64 = 100;

static FILES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Those that the operators were read from.
pub fn files() -> &'static [PathBuf] {
    FILES.get().map_or(&[], Vec::as_slice)
}

/// Adds the operators that these Python files define. A process can do that once.
pub fn read(files: &[PathBuf], tools: &Tools) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    load(tools.start_tracer(files)?)?;
    FILES.get_or_init(|| files.into());
    Ok(())
}

/// The same for the operators of a tracer that is running.
pub fn load(worker: Local) -> Result<()> {
    let tracer = Arc::new(Tracer::new(worker));
    let declarations = tracer.declarations()?.into_iter();
    let operators = declarations.map(|declaration| {
        let name = declaration.name.clone();
        Defined::probe(declaration, tracer.clone()).context(name)
    });
    Operators::extend(operators.collect::<Result<_>>()?).map_err(|why| anyhow!(why))
}

struct Defined {
    declaration: Declaration,
    tracer: Arc<Tracer>,
    /// For each dtype, a call that the reference is known to take.
    examples: Vec<Example>,
    least_scale: Scale,
    /// How many sets of sizes were drawn, and how many of them the reference raised an error on.
    drawn: AtomicU64,
    refused: AtomicU64,
    first_refusal: OnceLock<String>,
    /// Why some valid call could not be traced.
    fault: OnceLock<String>,
}

struct Example {
    dtype: DType,
    sizes: Vec<usize>,
    arguments: Vec<Argument>,
    body: Arc<Body>,
}

impl Example {
    fn find(declaration: &Declaration, tracer: &Tracer, dtype: DType) -> Result<Self> {
        let mut first = None;
        for probe in PROBES {
            let sizes: Vec<_> = declaration.sizes.iter().map(|size| size.nearest(probe)).collect();
            let Some(arguments) = declaration.arguments(dtype, &sizes, |lo, _| lo) else {
                continue;
            };
            let limits = Scale::Huge.context();
            let traced = match arguments.iter().all(|it| it.len() <= limits.element_limit) {
                true => tracer.trace(&declaration.name, &arguments, limits.work_limit),
                false => Err(Untraced::TooLarge),
            };
            let why = match traced {
                Ok(body) => {
                    let example = Self { dtype, sizes, arguments, body };
                    match example.evaluate(declaration) {
                        Ok(()) => return Ok(example),
                        Err(why) => why,
                    }
                }
                Err(Untraced::Refused(why)) => why,
                Err(Untraced::Untraceable(why)) => bail!(why),
                Err(Untraced::Interrupted) => bail!(crate::support::interrupt::Interrupted),
                Err(Untraced::TooLarge) => format!(
                    "its least sizes are too large. A tensor may have {} elements, and a call {} multiplications",
                    limits.element_limit, limits.work_limit
                ),
            };
            first.get_or_insert(why);
        }
        bail!(
            first.unwrap_or("no sizes in their ranges make every dimension a whole number".into())
        )
    }

    fn evaluate(&self, declaration: &Declaration) -> Result<(), String> {
        let mut operands = Vec::new();
        for (position, argument) in self.arguments.iter().enumerate() {
            let Argument::Tensor(dtype, shape) = argument else { continue };
            let class = match declaration.inputs[position].class(&self.sizes) {
                Some(class) => class,
                None if dtype.is_float() => Class::Positive,
                None => self.body.domains[position]
                    .as_ref()
                    .map_or(Class::Ints(1, 1), |it| Class::Ints(it.lo, it.lo)),
            };
            let drawn = Drawn::new(class, position as u64, shape);
            operands.push(Accepted::from(&Array::from_drawn(*dtype, drawn)));
        }
        let evaluated = self.body.evaluate(Context::STRICT, operands);
        evaluated.map(drop).map_err(|(call, why)| self.body.blame(call, why))
    }
}

impl Defined {
    /// Traces it in each dtype, so that what is wrong with it shows before any case is made.
    fn probe(declaration: Declaration, tracer: Arc<Tracer>) -> Result<Further> {
        let dtypes = declaration.dtypes()?;
        let examples = dtypes.iter().map(|dtype| {
            Example::find(&declaration, &tracer, dtype).with_context(|| format!("in {dtype}"))
        });
        let examples: Vec<_> = examples.collect::<Result<_>>()?;
        let results = examples[0].body.results();
        if examples.iter().any(|it| it.body.results() != results) {
            bail!("the number of the reference's results depends on the dtype");
        }
        let is_roomy =
            |scale: &Scale| examples.iter().all(|it| draw::has_room(*scale, &it.body, 4));
        let scales = [Scale::Small, Scale::Tiled, Scale::Large];
        let least_scale = scales.into_iter().find(is_roomy).unwrap_or(Scale::Huge);
        Ok(Further {
            signature: declaration.signature(&examples[0].body),
            dtypes,
            least_scale,
            definition: Box::new(Self {
                declaration,
                tracer,
                examples,
                least_scale,
                drawn: 0.into(),
                refused: 0.into(),
                first_refusal: OnceLock::new(),
                fault: OnceLock::new(),
            }),
        })
    }

    fn body(&self, arguments: &[Argument], work_limit: usize) -> Result<Arc<Body>, Untraced> {
        if let Some(example) = self.examples.iter().find(|it| it.arguments == arguments) {
            return Ok(example.body.clone());
        }
        let why = match self.tracer.trace(&self.declaration.name, arguments, work_limit) {
            Ok(body) if body.results() != self.examples[0].body.results() => {
                "the number of the reference's results depends on the sizes".into()
            }
            Err(Untraced::Untraceable(why)) => why,
            other => return other,
        };
        Err(Untraced::Untraceable(self.fault.get_or_init(|| why).clone()))
    }
}

impl Definition for Defined {
    fn draw(&self, draw: &mut Draw) -> Vec<Arg> {
        draw::call(self, draw)
    }

    fn accept(&self, c: &Call) -> Answer {
        let undefined = Rejection::Undefined;
        let arguments: Vec<_> = (0..c.args.len()).map(|arg| Argument::of(c, arg)).collect();
        let sizes = self.declaration.bind(&arguments).map_err(undefined)?;
        let body = self.body(&arguments, c.context.work_limit).map_err(|why| match why {
            Untraced::TooLarge => undefined("the call is too much work"),
            Untraced::Refused(_) => undefined("the reference raises an error"),
            _ => undefined("the reference cannot be traced"),
        })?;
        c.spend(body.work, 1)?;
        let mut operands = Vec::new();
        for (arg, input) in self.declaration.inputs.iter().enumerate() {
            if !input.admits(&c.operand(arg), &sizes, body.domains[arg].as_ref()) {
                return Err(undefined("a value is outside its range"));
            }
            operands.extend(matches!(c.args[arg], Arg::Tensor(_)).then(|| c.tensor(arg).clone()));
        }
        // What a backend must refuse is for PyTorch's own operators to say.
        let results = body.evaluate(c.context, operands).map_err(|(_, why)| undefined(why))?;
        c.notes.borrow_mut().is_vague = rounding::are_vague(&results);
        Ok(results)
    }

    fn smaller_shapes(&self, shapes: &[Shape]) -> Vec<Vec<Shape>> {
        self.declaration.smaller_shapes(shapes)
    }

    fn remarks(&self) -> Vec<String> {
        let sizes = self.declaration.sizes.iter().map(|size| (size, size.reached.load(Relaxed)));
        let short = sizes.filter(|(size, reached)| size.is_given && 2 * reached < size.most);
        short
            .map(|(size, reached)| {
                format!("the size {} was tried only up to {reached}, of {}", size.name, size.most)
            })
            .collect()
    }

    fn fault(&self) -> Option<String> {
        let [drawn, refused] = [&self.drawn, &self.refused].map(|count| count.load(Relaxed));
        let refusal =
            self.first_refusal.get().filter(|_| drawn >= TELLING_DRAWS && 10 * refused > 9 * drawn);
        let refusal = refusal.map(|why| {
            format!("the reference takes hardly any of the sizes; write a multiple as in \"T[32*n]\". {why}")
        });
        let why = self.fault.get().cloned().or(refusal)?;
        Some(format!("{}: {why}", self.declaration.name))
    }
}
