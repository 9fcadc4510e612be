//! The worker of `onnxruntime`, which runs in no interpreter.

use std::path::Path;

use anyhow::Result;
use opgauge_runtime::internal::worker::{ALL_PASSES, DESCRIBE, File, RUN, Reply, Request, Stop};
use opgauge_runtime::internal::{codec, take_stdio};
use opgauge_runtime::rpc::{self, Function, Functions, Limits, Session, Value};

use super::library::{Error, Library};
use crate::backend::Description;
use crate::format::onnx;

/// Those that can be turned off by name, roughly as they run. The library passes over a name that it lacks.
const PASSES: &str = "\
    EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination \
    CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion GemmTransposeFusion \
    NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion ClipQuantRewrite \
    ReluQuantRewrite DoubleQDQPairsRemover ConstantSharing CommonSubexpressionElimination ConstantFolding MatMulAddFusion \
    ReshapeFusion GeluFusionL1 LayerNormFusionL1 QDQPropagationTransformer WeightBiasQuantization WhereDummyDq \
    TransposeOptimizer TransposeOptimizer_CPUExecutionProvider SliceConcatToSpaceToDepthFusion QDQS8ToU8Transformer \
    DQMatMulNBitsFusion QDQSelectorActionTransformer GemmActivationFusion MatMulIntegerToFloatFusion \
    DynamicQuantizeMatMulFusion ConvActivationFusion GeluFusionL2 LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion \
    EmbedLayerNormFusion GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion \
    GroupQueryAttentionFusion FastGeluFusion QuickGeluFusion SwiGluFusion SkipLayerNormFusion BiasSkipLayerNormFusion \
    BiasSoftmaxFusion MatMulScaleFusion MatMulActivationFusion MatMulNBitsFusion Avx2WeightS8ToU8Transformer \
    QDQFinalCleanupTransformer NchwcTransformer NhwcTransformer ConvAddActivationFusion \
    FuseFp16InitializerToFp32NodeTransformer";

/// Makes this process the worker, until the harness is done.
pub fn serve(path: &Path) -> Result<()> {
    let (input, output) = take_stdio()?;
    let library = Library::open(path)?;
    let description = Description {
        formats: vec![onnx::NAME.into()],
        passes: PASSES.split(' ').map(Into::into).collect(),
        pipelines: true,
        ..Description::named(&format!("ONNX Runtime {}", library.version))
    };
    let mut functions = Functions::new();
    functions.set(DESCRIBE, Function::new(move |_| Ok(description.to_string().as_str().into())));
    let run = move |args: &[Value]| {
        let (request, mut bytes) =
            (Request::decode(args.first().unwrap_or(&Value::None).bytes()?)?, Vec::new());
        carry_out(&library, &request).encode(&mut bytes);
        Ok(bytes.into())
    };
    functions.set(RUN, Function::new(run));
    let start = std::time::Instant::now();
    let mut session = Session::new(functions, move || start.elapsed());
    let mut limits = Limits::default();
    limits.packet = codec::MAX_PACKET;
    session.set_limits(limits);
    Ok(rpc::answer(session, input, output)?)
}

fn carry_out(library: &Library, request: &Request) -> Reply {
    let (onnx::NAME, File::Bytes(model)) = (request.format, request.program) else {
        return Stop::Unsupported("it takes only ONNX models".into()).into();
    };
    let disabled = Some(request.without.replace(' ', ";")).filter(|it| it != ALL_PASSES);
    let session = match library.load(model, disabled.as_deref()) {
        Ok(session) => session,
        Err(error) => return stop(error, Stop::NotLoaded).into(),
    };
    let mut reply = Reply::default();
    let mut executions = request.executions.iter();
    let ran = executions
        .try_for_each(|inputs| session.run(inputs).map(|outputs| reply.executions.push(outputs)));
    Reply { stop: ran.err().map(|error| stop(error, Stop::Refused)), ..reply }
}

fn stop(Error { is_missing, message }: Error, otherwise: fn(String) -> Stop) -> Stop {
    // Before the reason come the node's name, a place in the library's source and a function's signature.
    let line = message.lines().next().unwrap_or_default();
    let said = line.rsplit("Status Message: ").next().unwrap_or(line);
    let said =
        said.split_once(" was false. ").filter(|it| !it.1.is_empty()).map_or(said, |it| it.1);
    let said =
        said.rsplit_once(") const ").filter(|it| it.0.contains(".cc:")).map_or(said, |it| it.1);
    let lacks = |phrase: &&str| said.to_ascii_lowercase().contains(phrase);
    match is_missing
        || ["not supported", "unsupported", "not implemented", "only support"].iter().any(lacks)
    {
        true => Stop::Unsupported(said.into()),
        false => otherwise(format!("error: {said}")),
    }
}
