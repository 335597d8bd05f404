//! Macros that declare a thing in Rust and in C at once.

/// A value with the same bytes in Rust and in C.
pub trait ReprC: Copy {
    /// Its size in bytes.
    const SIZE: usize = size_of::<Self>();
    /// The value whose bytes are all zero.
    const ZERO: Self;

    /// The C declaration of a struct member of this type.
    fn c_member(name: &str) -> String;

    /// Reads it from the start of `bytes`, and panics if they are too few.
    fn read(bytes: &[u8]) -> Self;

    /// Writes it to the start of `bytes`, and panics if they are too few.
    fn write(&self, bytes: &mut [u8]);

    /// Its bytes.
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; Self::SIZE];
        self.write(&mut bytes);
        bytes
    }
}

macro_rules! shared_integers {
    ($($integer:ident)*) => {$(
        impl ReprC for $integer {
            const ZERO: Self = 0;

            fn c_member(name: &str) -> String {
                format!("__{} {name}", stringify!($integer))
            }

            fn read(bytes: &[u8]) -> Self {
                Self::from_ne_bytes(*bytes.first_chunk().expect("too few bytes"))
            }

            fn write(&self, bytes: &mut [u8]) {
                bytes[..Self::SIZE].copy_from_slice(&self.to_ne_bytes());
            }
        }
    )*};
}
shared_integers!(u8 u16 u32 u64);

impl<T: ReprC, const N: usize> ReprC for [T; N] {
    const ZERO: Self = [T::ZERO; N];

    fn c_member(name: &str) -> String {
        T::c_member(&format!("{name}[{N}]"))
    }

    fn read(bytes: &[u8]) -> Self {
        std::array::from_fn(|index| T::read(&bytes[index * T::SIZE..]))
    }

    fn write(&self, bytes: &mut [u8]) {
        for (index, element) in self.iter().enumerate() {
            element.write(&mut bytes[index * T::SIZE..]);
        }
    }
}

/// Declares a struct and its C twin. Implicit padding is a compile error.
macro_rules! shared_struct {
    ($(#[$doc:meta])* struct $name:ident as $c_name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
    }) => {
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        // `Default` cannot be derived where an array has more than 32 elements.
        impl Default for $name {
            fn default() -> Self {
                $crate::ReprC::ZERO
            }
        }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);

        impl $name {
            pub(crate) fn c_definition() -> String {
                let members = [$(<$type as $crate::ReprC>::c_member(stringify!($field))),*];
                format!("struct {} {{\n\t{};\n}};\n", stringify!($c_name), members.join(";\n\t"))
            }
        }

        impl $crate::ReprC for $name {
            const ZERO: Self = Self { $($field: $crate::ReprC::ZERO,)* };

            fn c_member(name: &str) -> String {
                format!("struct {} {name}", stringify!($c_name))
            }

            fn read(bytes: &[u8]) -> Self {
                Self {
                    $($field: $crate::ReprC::read(&bytes[std::mem::offset_of!(Self, $field)..]),)*
                }
            }

            fn write(&self, bytes: &mut [u8]) {
                $($crate::ReprC::write(&self.$field, &mut bytes[std::mem::offset_of!(Self, $field)..]);)*
            }
        }
    };
}

/// Declares a module's constants, and a `c_constants` function that defines them in C.
macro_rules! shared_constants {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: $type = $value;)*

        pub(crate) fn c_constants() -> String {
            [$(format!("#define {} {:#x}\n", stringify!($name), $name)),*].concat()
        }
    };
}

/// An enum whose variants have the names that users see.
pub trait Named: Copy + 'static {
    /// Every variant, in the order of declaration.
    const ALL: &[Self];

    /// The name in policies, in the API and in output.
    fn name(self) -> &'static str;
}

/// Declares a [`Named`] enum. With `as c_name, "PREFIX"` it has a C twin too.
#[macro_export]
macro_rules! named_enum {
    ($(#[$doc:meta])* enum $name:ident $(as $c_name:ident, $c_prefix:literal)? {
        $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $crate::Named for $name {
            const ALL: &[Self] = &[$(Self::$variant),*];

            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($crate::Named::name(*self))
            }
        }

        $(impl $name {
            pub(crate) fn c_enum() -> String {
                let variants: String = <Self as $crate::Named>::ALL
                    .iter()
                    .map(|variant| format!("\t{}_{},\n", $c_prefix, variant.to_string().to_uppercase()))
                    .collect();
                format!("enum {} {{\n{variants}\t{}_COUNT\n}};\n", stringify!($c_name), $c_prefix)
            }
        })?
    };
}
