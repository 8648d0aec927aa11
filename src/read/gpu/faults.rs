//! Turns what kernels found into errors that name the page.

use super::decompress::{Checksum, ChecksumKind};
use super::index::Indexed;
use crate::cuda::Results;
use crate::cuda::abi::Fault;
use crate::error::{Error, Result};
use crate::format::chunk::Chunk;
use crate::format::page_header::unknown_alp_variant;
use crate::format::schema::leaf_type::{decimal_too_wide, int96_out_of_range};
use crate::read::validate::invalid_text;

/// The index in the error word, and the fault.
pub fn recorded(results: &Results) -> Option<(usize, Fault)> {
    let status = results.status();
    (status != 0).then(|| ((status >> 32) as usize - 1, bytemuck::checked::cast(status as u32)))
}

pub fn checked(results: Results, indexed: &Indexed) -> Result<Results> {
    let fault = recorded(&results);
    let error_of = |page, error| indexed.error_of_page(page, |_| error);
    let fault_of = |page, fault| indexed.error_of_page(page, |chunk| describe(fault, chunk));
    let was_decompressed = !matches!(fault, Some((_, Fault::Compression)));
    // Checksums come first, since they explain any other fault.
    for &Checksum { page, word, ref kind } in &indexed.checksums {
        match kind {
            ChecksumKind::OfPage(header) => {
                header.check_sum(results.get(word) as u32).map_err(|error| error_of(page as usize, error))?;
            }
            ChecksumKind::GzipResidue if was_decompressed && results.get(word) != 0 => {
                return Err(fault_of(page as usize, Fault::Compression));
            }
            ChecksumKind::GzipResidue => {}
        }
    }
    fault.map_or(Ok(results), |(page, fault)| Err(fault_of(page, fault)))
}

fn describe(fault: Fault, chunk: &Chunk) -> Error {
    let problem = match fault {
        Fault::Compression => return Error::Corrupt(format!("the {} data is damaged", chunk.codec)),
        Fault::Int96Range => return int96_out_of_range(),
        Fault::DecimalWidth => return decimal_too_wide(),
        Fault::AlpUnknown => return unknown_alp_variant(),
        Fault::Utf8 => return invalid_text(),
        Fault::DeltaTooLarge => {
            let limits = "2 GiB of strings, or over 256 miniblocks in a block";
            return Error::Unsupported(format!("the kernels take no page with {limits}; pass engine=\"auto\""));
        }
        Fault::LevelLength => "the levels are longer than their page",
        Fault::TooFewLevels => "the page holds fewer levels than its header says",
        Fault::LevelRange => "a level is higher than the schema allows",
        Fault::ElementWithoutList => "the levels add an element to a list that is empty or null",
        Fault::BitWidth => "the dictionary indices are more than 32 bits wide",
        Fault::TooFewValues => "the page does not hold as many values as its header and its levels say",
        Fault::DictionaryIndex => "an index lies outside the dictionary",
        Fault::AlpDamaged => "the ALP vectors are damaged or cut short",
        Fault::DeltaHeader => "the delta blocks are damaged or cut short",
        Fault::DeltaLengths => "the lengths of the values do not fit the page",
        Fault::DeltaPrefix => "a value shares more bytes with the one before it than that one has",
        Fault::ListSize => unreachable!("no kernel of a wave checks list sizes"),
    };
    Error::Corrupt(problem.into())
}
