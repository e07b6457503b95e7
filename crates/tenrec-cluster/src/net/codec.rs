//! One codec for every method: any message goes out, and bytes come in.

use bytes::Buf;
use prost::Message;
use tenrec_core::{Bytes, Result, ensure};
use tonic::Status;
use tonic::codec::{self, DecodeBuf, EncodeBuf};

/// The most that TensorFlow can parse, less room for the message around it.
pub(crate) const MAX_MESSAGE: usize = i32::MAX as usize - 1024;

pub(crate) fn checked_length(message: &impl Message) -> Result<usize> {
    let length = message.encoded_len();
    let fits = length <= MAX_MESSAGE;
    ensure!(fits, ResourceExhausted, "{length} bytes do not fit a message, which holds 2 GiB");
    Ok(length)
}

pub(crate) type Outgoing = Box<dyn Encode>;

pub(crate) trait Encode: Send + Sync {
    fn write(&self, buffer: &mut EncodeBuf<'_>) -> Result<()>;
}

impl<M: Message> Encode for M {
    fn write(&self, buffer: &mut EncodeBuf<'_>) -> Result<()> {
        buffer.reserve(checked_length(self)?);
        self.encode_raw(buffer);
        Ok(())
    }
}

pub(super) struct Codec;

impl codec::Codec for Codec {
    type Encode = Outgoing;
    type Decode = Bytes;
    type Encoder = Codec;
    type Decoder = Codec;

    fn encoder(&mut self) -> Codec {
        Codec
    }

    fn decoder(&mut self) -> Codec {
        Codec
    }
}

impl codec::Encoder for Codec {
    type Item = Outgoing;
    type Error = Status;

    fn encode(&mut self, message: Outgoing, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.write(buffer).map_err(|error| status(&error))
    }
}

impl codec::Decoder for Codec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

/// gRPC numbers its codes as TensorFlow does.
pub fn status(error: &tenrec_core::Error) -> Status {
    // The text travels in a header, where a client may refuse a long one.
    let text = error.message();
    Status::new((error.code() as i32).into(), &text[..text.floor_char_boundary(2048)])
}
