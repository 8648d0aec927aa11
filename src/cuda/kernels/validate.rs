//! The kernels that validate text.

use super::WARPS;

kernels! {
    utf8 { check_utf8(u32): WARPS; }
}
