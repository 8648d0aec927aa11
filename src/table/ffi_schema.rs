//! The C Data Interface's schema. That of arrow-rs cannot carry binary metadata.
//! https://arrow.apache.org/docs/format/CDataInterface.html

use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use arrow_schema::ffi::FFI_ArrowSchema;
use arrow_schema::{DataType, Field, FieldRef};

use crate::error::{Error, Result};
use crate::scan::metadata;

#[repr(C)]
pub struct ArrowSchema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const u8,
    flags: i64,
    pub n_children: i64,
    children: *const *mut ArrowSchema,
    dictionary: *mut ArrowSchema,
    release: Option<unsafe extern "C" fn(*mut ArrowSchema)>,
    private_data: *mut Owned,
}

// SAFETY: all that it points to is owned by it, and is `Send`.
unsafe impl Send for ArrowSchema {}

struct Owned {
    format: CString,
    name: CString,
    metadata: Vec<u8>,
    children: Vec<ArrowSchema>,
    child_pointers: Vec<*mut ArrowSchema>,
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Limit(format!("Arrow's C interface cannot hold the zero byte in {text:?}")))
}

/// The type's format string, and its fields.
fn describe(data_type: &DataType) -> Result<(CString, &[FieldRef])> {
    use DataType::*;
    let nested = |format: &CStr, item| Ok((format.into(), std::slice::from_ref(item)));
    match data_type {
        List(item) => nested(c"+l", item),
        LargeList(item) => nested(c"+L", item),
        ListView(item) => nested(c"+vl", item),
        LargeListView(item) => nested(c"+vL", item),
        FixedSizeList(item, size) => nested(&c_string(&format!("+w:{size}"))?, item),
        Map(entries, _) => nested(c"+m", entries),
        Struct(fields) => Ok((c"+s".into(), fields)),
        Timestamp(_, Some(zone)) if zone.contains('\0') => c_string(zone).map(|format| (format, &[][..])),
        flat => {
            let schema = FFI_ArrowSchema::try_from(flat).map_err(|error| Error::Unsupported(error.to_string()))?;
            Ok((c_string(schema.format())?, &[]))
        }
    }
}

impl ArrowSchema {
    pub fn new(field: &Field) -> Result<Self> {
        unsafe extern "C" fn release(schema: *mut ArrowSchema) {
            unsafe {
                drop(Box::from_raw((*schema).private_data));
                (*schema).release = None;
            }
        }
        let (format, fields) = describe(field.data_type())?;
        let mut children = fields.iter().map(|field| Self::new(field)).collect::<Result<Vec<_>>>()?;
        if let DataType::Dictionary(_, values) = field.data_type() {
            children.push(Self::new(&Field::new("", (**values).clone(), true))?);
        }
        let mut metadata = (field.metadata().len() as i32).to_ne_bytes().to_vec();
        for text in field.metadata().iter().flat_map(|(key, value)| [key, value]) {
            let bytes = metadata::to_bytes(text);
            metadata.extend((bytes.len() as i32).to_ne_bytes());
            metadata.extend(bytes);
        }
        let mut owned =
            Box::new(Owned { format, name: c_string(field.name())?, metadata, children, child_pointers: Vec::new() });
        owned.child_pointers = owned.children.iter_mut().map(|child| &raw mut *child).collect();
        let (is_ordered, is_sorted) =
            (field.dict_is_ordered() == Some(true), matches!(field.data_type(), DataType::Map(_, true)));
        Ok(Self {
            format: owned.format.as_ptr(),
            name: owned.name.as_ptr(),
            metadata: if field.metadata().is_empty() { null() } else { owned.metadata.as_ptr() },
            flags: i64::from(is_ordered) | i64::from(field.is_nullable()) << 1 | i64::from(is_sorted) << 2,
            n_children: fields.len() as i64,
            children: owned.child_pointers.as_ptr(),
            dictionary: owned.child_pointers.get(fields.len()).copied().unwrap_or(null_mut()),
            release: Some(release),
            private_data: Box::into_raw(owned),
        })
    }
}

impl Drop for ArrowSchema {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            unsafe { release(self) }
        }
    }
}
