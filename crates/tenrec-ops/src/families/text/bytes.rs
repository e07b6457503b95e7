//! Strings as binary data.

use base64::Engine;
use base64::alphabet::URL_SAFE;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use tenrec_proto::{Message, TensorProto};

use super::map_strings;
use crate::prelude::*;

pub(super) const OPS: &[Op] = &[
    Op::new("EncodeBase64", "input: string -> output: string", "pad: bool = false")
        .infer(infer::like_input)
        .host(|cx| {
            let codec = codec(cx.attrs.bool("pad")?);
            map_strings(cx, |data| Ok(codec.encode(data).into()))
        }),
    Op::new("DecodeBase64", "input: string -> output: string", "").infer(infer::like_input).host(
        |cx| {
            let codec = codec(false);
            let malformed = |error| err!("the text is not URL-safe base64: {error}");
            map_strings(cx, |text| {
                ensure!(!text.ends_with(b"=") || text.len() % 4 == 0, "the padding is incomplete");
                codec.decode(text).map(Bytes::from).map_err(malformed)
            })
        },
    ),
    Op::new(
        "DecodeRaw",
        "bytes: string -> output: out_type",
        "out_type: {floats, complexes, signed, uint16, uint8, bool}; little_endian: bool = true",
    )
    .infer(|cx| infer::one(extended(cx.shape(0), &[None])))
    .host(|cx| {
        let strings = cx.input(0).strings()?;
        let len = strings.first().map_or(0, Bytes::len);
        ensure!(strings.iter().all(|data| data.len() == len), "the strings must be equally long");
        decode(cx, len)
    }),
    Op::new(
        "DecodePaddedRaw",
        "input_bytes: string, fixed_length: int32 -> output: out_type",
        "out_type: {floats, signed, uint16, uint8}; little_endian: bool = true",
    )
    .infer(|cx| {
        cx.check_scalar(1)?;
        let (len, size) = (cx.int(1)?, cx.call.outputs[0].dtype.size());
        ensure!(len.is_none_or(|len| len > 0), "'fixed_length' must be positive");
        infer::one(extended(cx.shape(0), &[len.map(|len| len as usize / size)]))
    })
    .host(|cx| decode(cx, cx.input(1).to_i64()? as usize)),
    Op::new("SerializeTensor", "tensor: T -> serialized: string", "T: type")
        .infer(infer::scalars)
        .host(|cx| {
            Ok(smallvec![Value::string(TensorProto::from_value(cx.input(0))?.encode_to_vec())])
        }),
    Op::new("ParseTensor", "serialized: string -> output: out_type", "out_type: type")
        .infer(|cx| cx.check_scalar(0).map(|()| Shapes::new()))
        .host(|cx| {
            let proto: TensorProto = tenrec_proto::decode(cx.input(0).to_bytes()?.clone())?;
            let (tensor, dtype) = (proto.to_value()?, cx.output_dtype(0));
            ensure!(tensor.dtype() == dtype, "expected {dtype}, but the string holds {tensor}");
            Ok(smallvec![tensor])
        }),
];

fn codec(pads: bool) -> GeneralPurpose {
    let config = GeneralPurposeConfig::new()
        .with_encode_padding(pads)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&URL_SAFE, config)
}

/// Reads each string as numbers, after cutting it or padding it with zeros to `len` bytes.
fn decode(cx: &HostCall<'_>, len: usize) -> Result<Values> {
    let (input, dtype) = (cx.input(0), cx.output_dtype(0));
    let size = dtype.size();
    ensure!(len.is_multiple_of(size), "{len} bytes are not a whole number of {dtype} elements");
    let mut output = Value::zeros(dtype, [&input.shape()[..], &[len / size]].concat())?;
    let bytes = output.bytes_mut()?;
    for (row, data) in bytes.chunks_exact_mut(len.max(1)).zip(input.strings()?) {
        let kept = len.min(data.len());
        row[..kept].copy_from_slice(&data[..kept]);
    }
    if !cx.attrs.bool("little_endian")? {
        bytes.chunks_exact_mut(dtype.real().size()).for_each(<[u8]>::reverse);
    }
    Ok(smallvec![output])
}
