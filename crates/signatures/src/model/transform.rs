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
}
