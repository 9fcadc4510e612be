//! Between fixtures, case folders and bundled programs, and from a fixture to an ONNX model.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

use opgauge_runtime::internal::DEFAULT_MEMORY_LIMIT;
use opgauge_runtime::internal::plan::{Plan, Value};
use opgauge_runtime::{Program, Tensor, Verification};

use crate::case::{Case, MAX_FIXTURE_BYTES};
use crate::format::pte::bundle::{Bundle, Execution};
use crate::format::pte::{Model, Pte, StoredPoison, lift};
use crate::format::{folder, onnx};
use crate::oracle::{Problem, fixture};
use crate::support::files;
use crate::tensor::file;

const LIMIT: u64 = DEFAULT_MEMORY_LIMIT as u64;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Fixture,
    Folder,
    Bundle,
}

impl Form {
    fn of(path: &Path) -> Self {
        match () {
            () if path.is_dir() => Self::Folder,
            () if files::has_extension(path, "case") || fixture::is_fixture(path) => Self::Fixture,
            () if files::has_extension(path, "bpte") => Self::Bundle,
            () => Self::Folder,
        }
    }
}

/// Gives a remark, if the result holds less than a person would expect.
pub fn convert(from: &Path, to: &Path) -> Result<Option<&'static str>> {
    let named = || from.display().to_string();
    std::fs::metadata(from).with_context(named)?;
    if files::has_extension(to, onnx::NAME) {
        return write_model(from, to).map(|()| None);
    }
    let (source, target) = (Form::of(from), Form::of(to));
    if folder::is_of_onnx(from) && target != Form::Fixture {
        return convert(&from.join(folder::FIXTURE), to);
    }
    ensure!(
        source != Form::Folder || from.is_dir(),
        "{}: not a .case file, a .bpte file or a case folder",
        named()
    );
    ensure!(source != target, "{}: it would have the same form as {}", to.display(), named());
    if target == Form::Folder {
        folder::check_replaceable(to)?;
    }
    let own_fixture = Some(from.join(folder::FIXTURE)).filter(|path| path.exists());
    match (source, target, own_fixture) {
        (Form::Folder, Form::Fixture, Some(path)) => {
            fixture::read(&path)?;
            files::write(to, &files::read(&path, MAX_FIXTURE_BYTES)?)?;
        }
        (Form::Fixture, Form::Folder, _) => {
            let Problem { case, forecast } = fixture::read(from)?;
            files::check_distinct(&to.join(folder::FIXTURE), from)?;
            folder::write(to, &case, &forecast, "")?;
            let reason = if forecast.dispute.is_some() { PYTORCH_IS_WRONG } else { NO_ANSWER };
            return Ok((!to.join(folder::EXPECTED).exists()).then_some(reason));
        }
        (Form::Fixture, ..) => return write_bundle(&of_fixture(from)?, to),
        (Form::Folder, Form::Bundle, _) => {
            let (model, execution) = of_folder(from)?;
            let is_whole = !from.join(folder::WEIGHTS).exists();
            ensure!(is_whole, "{}: a bundled program cannot hold a .ptd file", named());
            let program = files::read(&model.path, LIMIT)?;
            return write_bundle(&Bundle { program, executions: vec![execution] }, to);
        }
        (Form::Folder, ..) => {
            let (model, execution) = of_folder(from)?;
            files::write(to, as_fixture(&model, &[execution]).with_context(named)?.as_bytes())?;
        }
        (Form::Bundle, ..) => {
            let bundle = Bundle::decode(&files::read(from, LIMIT)?).with_context(named)?;
            // Reading each test case back as a folder checks it against the program.
            let scratch = tempfile::tempdir()?;
            let read = (0..bundle.executions.len()).map(|number| {
                write_folder(&bundle, number, scratch.path())?;
                of_folder(scratch.path()).with_context(|| format!("test case {number}"))
            });
            let (mut model, mut executions) = (None, Vec::new());
            for each in read {
                let (own, execution) = each.with_context(named)?;
                model = Some(own);
                executions.push(execution);
            }
            let keeps_state = |case: Case| case.has_state();
            let is_series = executions.len() > 1
                && model
                    .as_ref()
                    .is_some_and(|it| lift::lift(it, &executions).is_ok_and(keeps_state));
            ensure!(
                !is_series || target == Form::Fixture,
                "{}: its test cases share state, which a fixture can hold but case folders cannot",
                named()
            );
            match (model.filter(|_| target == Form::Fixture), executions.len()) {
                (Some(model), _) => files::write(
                    to,
                    as_fixture(&model, &executions).with_context(named)?.as_bytes(),
                )?,
                (None, 1) => write_folder(&bundle, 0, to)?,
                (None, count) => {
                    let is_empty = !to.exists() || files::list(to)?.is_empty();
                    ensure!(
                        is_empty,
                        "{}: it holds a case already; name a new folder",
                        to.display()
                    );
                    for number in 0..count {
                        write_folder(&bundle, number, &to.join(number.to_string()))?;
                    }
                }
            }
        }
    }
    Ok(None)
}

fn write_model(from: &Path, to: &Path) -> Result<()> {
    let path = if from.is_dir() { from.join(folder::FIXTURE) } else { from.into() };
    ensure!(
        path.exists() && Form::of(&path) == Form::Fixture,
        "{}: only a fixture becomes an ONNX model; convert it to a .case file first",
        from.display()
    );
    let model = onnx::write(&[&fixture::read(&path)?.case]);
    files::write(to, &model.map_err(|why| anyhow!("{}: {why}", path.display()))?)
}

const NO_ANSWER: &str = "there is no single right answer, so none is recorded";
const PYTORCH_IS_WRONG: &str = "PyTorch has a known bug on this call, so no answer is recorded";

fn forward(program: &[u8]) -> Result<std::sync::Arc<Plan>> {
    Ok(Program::from_bytes(program.to_vec(), Verification::InternalConsistency)?.plan("forward")?)
}

/// Each step becomes a test case.
fn of_fixture(path: &Path) -> Result<Bundle> {
    let Problem { case, forecast } = fixture::read(path)?;
    ensure!(!case.expects_error(), "{}: a bundled program cannot expect an error", path.display());
    let executions = (0..case.steps.len()).map(|step| {
        let expected = case.outputs.iter().map(|&id| {
            forecast.pinned(step, id).map(|array| array.to_tensor(&case.tensors[id].order))
        });
        let expected = expected.collect::<Option<_>>().unwrap_or_default();
        Execution { inputs: case.input_tensors(step), expected }
    });
    Ok(Bundle {
        program: Pte::new(StoredPoison::Omitted).write(&case).0.into(),
        executions: executions.collect(),
    })
}

/// The tensors are laid out as the program declares them.
fn of_folder(path: &Path) -> Result<(Model, Execution)> {
    let (model, recorded) = folder::read(path, LIMIT)?;
    let (plan, mut recorded) = (&model.plan, recorded.unwrap_or_default());
    let is_recorded = !recorded.is_empty();
    let expected = plan.passed(&plan.outputs).filter(|_| is_recorded).map(|(position, value)| {
        let tensor = recorded.remove(&position).context("it is missing")?;
        let Value::Tensor(index) = *value else {
            ensure!(tensor.meta().len() == 1, "it is not one number");
            return Ok(tensor);
        };
        let declared = &plan.tensors[index].meta;
        Ok(file::restored(tensor, declared.dtype())?.into_dim_order(declared.dim_order())?)
    });
    let within = || format!("{}: an output", path.join(folder::EXPECTED).display());
    let expected = expected.collect::<Result<_>>().with_context(within)?;
    let inputs = model.inputs.clone();
    Ok((model, Execution { inputs, expected }))
}

fn as_fixture(model: &Model, executions: &[Execution]) -> Result<String> {
    let text = lift::lift(model, executions)?.fixture("");
    ensure!(
        text.len() as u64 <= MAX_FIXTURE_BYTES,
        "a fixture holds at most {MAX_FIXTURE_BYTES} bytes"
    );
    fixture::from_text(&text).map_err(|error| anyhow!("as a fixture, it fails at {error}"))?;
    Ok(text)
}

fn write_bundle(bundle: &Bundle, path: &Path) -> Result<Option<&'static str>> {
    let plan = forward(&bundle.program)?;
    let [inputs, outputs] = [&plan.inputs, &plan.outputs]
        .map(|list| plan.passed(list).map(|(_, value)| value).collect::<Vec<_>>());
    ensure!(
        inputs.len() == plan.inputs.len() && outputs.len() == plan.outputs.len(),
        "{}: a bundled program passes only tensors and numbers",
        path.display()
    );
    files::write(path, &bundle.encode([&inputs, &outputs])?)?;
    Ok(bundle.executions.iter().any(|it| it.expected.is_empty()).then_some(NO_ANSWER))
}

fn write_folder(bundle: &Bundle, number: usize, path: &Path) -> Result<()> {
    let Execution { inputs, expected } = &bundle.executions[number];
    let encode = |tensors: &[Tensor]| file::encode(tensors.iter().cloned().enumerate());
    let mut contents =
        vec![(folder::PROGRAM, bundle.program.clone()), (folder::INPUTS, encode(inputs)?)];
    if !expected.is_empty() {
        contents.push((folder::EXPECTED, encode(expected)?));
    }
    files::write_folder(path, &contents, &[folder::EXPECTED, folder::FIXTURE])
}
