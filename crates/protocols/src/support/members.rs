//! Writes the objects of EVE, most of whose members are optional.

/// Writes members with a `SerializeMap`. One that is marked with `?` is an `Option`, and left out if `None`.
#[macro_export]
macro_rules! members {
    ($object:ident $(,)?) => {};
    ($object:ident, $key:literal?: $value:expr $(, $($rest:tt)*)?) => {
        if let Some(value) = $value {
            $object.serialize_entry($key, &value)?;
        }
        $crate::members!($object $(, $($rest)*)?)
    };
    ($object:ident, $key:literal: $value:expr $(, $($rest:tt)*)?) => {
        $object.serialize_entry($key, &$value)?;
        $crate::members!($object $(, $($rest)*)?)
    };
}

/// Writes a whole object of such [members](members!) with a `Serializer`.
#[macro_export]
macro_rules! object {
    ($serializer:ident, $($members:tt)*) => {{
        use ::serde::ser::SerializeMap as _;
        let mut object = $serializer.serialize_map(None)?;
        $crate::members!(object, $($members)*);
        object.end()
    }};
}
