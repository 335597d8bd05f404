//! What is done to a buffer before it is inspected.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Transform {
    /// Puts a `.` in front.
    DotPrefix,
    StripWhitespace,
    /// Keeps the first character of each run of white space.
    CompressWhitespace,
    Lowercase,
    Uppercase,
    /// Lower-cases each line up to its colon.
    HeaderLowercase,
    /// Removes the lines that begin with a colon.
    StripPseudoHeaders,
    /// Decodes `%XX` and `+`.
    UrlDecode,
    /// The digest's bytes, as for the next two.
    Md5,
    Sha1,
    Sha256,
    /// With this key, repeated. Never empty.
    Xor(Vec<u8>),
    /// `pcrexform`: the first capture of a match. Without a match the buffer stays as it is.
    Capture(super::Regex),
    /// The part of a name that can be registered, by the Public Suffix List. This and the rest
    /// leave a buffer as it is if they can make nothing of it.
    Domain,
    /// A name's public suffix.
    Suffix,
    FromBase64 {
        offset: usize,
        /// The most bytes that are decoded.
        length: usize,
        mode: Base64Mode,
    },
    /// To so many bytes at the most.
    Gunzip(usize),
    Inflate(usize),
}

/// What a byte outside the alphabet does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base64Mode {
    /// RFC 4648: it ends the text.
    Ends,
    /// RFC 2045: it is skipped.
    Skipped,
    /// Nothing is decoded, and neither is a text without its padding.
    Strict,
}
