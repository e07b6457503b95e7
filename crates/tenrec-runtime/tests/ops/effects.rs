//! Assertions, files, checkpoints and summaries.

use tenrec_ops::attrs;
use tenrec_proto::{Event, Summary, decode};

use super::*;

fn path(folder: &tempfile::TempDir, name: &str) -> Value {
    strings(&[], &[folder.path().join(name).to_str().unwrap()])
}

#[test]
fn a_failed_assertion_shows_its_data() {
    let inputs = |holds| [bools(&[], &[holds]), strings(&[], &["too big"]), vector(&[1, 2, 3, 4])];
    assert_eq!(run_all("Assert", attrs! {}, &inputs(true)), []);
    assert_fails(
        "Assert",
        attrs! {},
        &inputs(false),
        Code::InvalidArgument,
        "[too big] [1 2 3 ...]",
    );
}

#[test]
fn files_are_written_printed_to_and_read() {
    let folder = tempfile::tempdir().unwrap();
    let file = &[path(&folder, "new/log")];
    assert_fails("ReadFile", attrs! {}, file, Code::NotFound, "log");
    run_all("WriteFile", attrs! {}, &[file[0].clone(), strings(&[], &["a"])]);
    let stream = format!("file://{}", file[0].to_str().unwrap());
    run_all("PrintV2", attrs! {"output_stream" => &*stream}, &[strings(&[], &["b"])]);
    assert_eq!(run("ReadFile", attrs! {}, file), strings(&[], &["ab\n"]));
}

#[test]
fn slices_saved_in_shards_are_restored_whole_or_in_part() {
    let (folder, name) = (tempfile::tempdir().unwrap(), strings(&[1], &["w"]));
    let mut shards = Vec::new();
    for (shard, (slice, column)) in
        [("2 2 -:0,1", [1, 3]), ("2 2 -:1,1", [2, 4])].iter().enumerate()
    {
        let prefix = run(
            "ShardedFilename",
            attrs! {},
            &[path(&folder, "tmp/part"), scalar(shard as i32), scalar(2)],
        );
        assert!(prefix.to_str().unwrap().ends_with(&format!("part-0000{shard}-of-00002")));
        run_all(
            "SaveV2",
            attrs! {},
            &[prefix.clone(), name.clone(), strings(&[1], &[slice]), tensor(&[2, 1], column)],
        );
        shards.push(prefix);
    }
    let shards = Value::joined(DType::String, [2], &shards).unwrap();
    run_all("MergeV2Checkpoints", attrs! {}, &[shards, path(&folder, "all")]);
    let request = |slice| [path(&folder, "all"), name.clone(), strings(&[1], &[slice])];
    let ints = || attrs! {"dtypes" => [DType::I32]};
    assert_eq!(run("RestoreV2", ints(), &request("")), tensor(&[2, 2], &[1, 2, 3, 4]));
    assert_eq!(run("RestoreV2", ints(), &request("2 2 1,1:-")), tensor(&[1, 2], &[3, 4]));
    assert_fails("RestoreV2", ints(), &request("2 2 1,2:-"), Code::InvalidArgument, "not a slice");
    let floats = attrs! {"dtypes" => [DType::F32]};
    assert_fails("RestoreV2", floats, &request(""), Code::InvalidArgument, "saved as int32[2,2]");
}

#[test]
fn summaries_are_made_and_merged() {
    let loss = run("ScalarSummary", attrs! {}, &[strings(&[], &["loss"]), scalar(2)]);
    let weights =
        run("HistogramSummary", attrs! {}, &[strings(&[], &["w"]), vector(&[1f32, 1.0, -2.0])]);
    let merged = run("MergeSummary", attrs! {}, &[loss.clone(), weights]);
    let values = decode::<Summary>(merged.to_bytes().unwrap().clone()).unwrap().value;
    let histogram = values[1].histo.as_ref().unwrap();
    assert_eq!(
        (values[0].simple_value, histogram.min, histogram.sum_squares),
        (Some(2.0), -2.0, 6.0)
    );
    assert_eq!(histogram.bucket, [0.0, 1.0, 0.0, 2.0, 0.0]);
    assert_eq!(histogram.bucket_limit[3], 1.0089710279437536);
    assert_fails("MergeSummary", attrs! {}, &[loss.clone(), loss], Code::InvalidArgument, "'loss'");
    let whole = run("TensorSummary", attrs! {}, &[vector(&[1, 2])]);
    let values = decode::<Summary>(whole.to_bytes().unwrap().clone()).unwrap().value;
    assert_eq!(values[0].tensor, tenrec_proto::TensorProto::from_value(&vector(&[1, 2])).ok());
}

#[test]
fn a_writer_appends_records_to_an_event_file() {
    let (folder, writer) = (tempfile::tempdir().unwrap(), run("SummaryWriter", attrs! {}, &[]));
    let point = [writer.clone(), scalar(5i64), strings(&[], &["loss"]), scalar(0.5f32)];
    assert_fails("WriteScalarSummary", attrs! {}, &point, Code::NotFound, "no file");
    let settings =
        [writer.clone(), path(&folder, ""), scalar(10), scalar(1000), strings(&[], &[".v2"])];
    run_all("CreateSummaryFileWriter", attrs! {}, &settings);
    let [_, step, tag, half] = point;
    let no_metadata = strings(&[], &[""]);
    let loss = run("ScalarSummary", attrs! {}, &[tag.clone(), half.clone()]);
    let writes = [
        ("WriteScalarSummary", vec![tag.clone(), half.clone()], loss.clone()),
        ("WriteRawProtoSummary", vec![loss.clone()], loss),
        (
            "WriteHistogramSummary",
            vec![tag.clone(), half.clone()],
            run("HistogramSummary", attrs! {}, &[tag.clone(), half.clone()]),
        ),
        (
            "WriteSummary",
            vec![half.clone(), tag.clone(), no_metadata.clone()],
            run("TensorSummaryV2", attrs! {}, &[tag.clone(), half, no_metadata]),
        ),
    ];
    for (op, inputs, _) in &writes {
        run_all(op, attrs! {}, &[&[writer.clone(), step.clone()], &inputs[..]].concat());
    }
    run_all("WriteGraphSummary", attrs! {}, &[writer.clone(), step, tag]);
    let writer = &[writer];
    run_all("FlushSummaryWriter", attrs! {}, writer);
    run_all("CloseSummaryWriter", attrs! {}, writer);
    assert_fails("FlushSummaryWriter", attrs! {}, writer, Code::NotFound, "no file");

    let file = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let mut content = Bytes::from(std::fs::read(file).unwrap());
    // The length of the version event and its checksum, as in TensorFlow's files.
    assert_eq!(content.split_to(40)[..12], *b"\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22");
    let mut next = || {
        let length = u64::from_le_bytes(content[..8].try_into().unwrap()) as usize;
        decode::<Event>(content.split_to(length + 16).slice(12..12 + length)).unwrap()
    };
    for (op, _, summary) in writes {
        let (event, summary) = (next(), decode(summary.to_bytes().unwrap().clone()).ok());
        assert_eq!((event.step, event.summary), (5, summary), "{op}");
    }
    assert_eq!(next().graph_def.unwrap(), "loss");
}

#[test]
fn a_timestamp_is_in_seconds_since_1970() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (before, stamp) = (now(), run("Timestamp", attrs! {}, &[]).to_f64().unwrap());
    assert!((before..=now()).contains(&stamp));
}
