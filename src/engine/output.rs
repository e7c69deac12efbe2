//! Reading an engine's output from its file, in little memory however long a line is.

use std::io::{BufRead, BufReader, Read};

use super::EngineEvent;

/// A longer text is read in pieces of this size, of which its event keeps the first and the last two.
const PIECE: usize = 64 << 10;

pub(super) enum Found {
    EngineEvent(Box<EngineEvent>),
    /// Part of a long message or detail. All of its pieces come before their event.
    Piece(String),
}

pub(super) struct Follower<R> {
    file: BufReader<R>,
    line: Line,
}

impl<R: Read> Follower<R> {
    pub fn new(file: R) -> Self {
        Self { file: BufReader::new(file), line: Line::default() }
    }

    /// Passes on the whole lines that have come since the last call.
    pub fn events(&mut self, mut on_event: impl FnMut(EngineEvent)) -> std::io::Result<()> {
        self.read(|found| {
            if let Found::EngineEvent(event) = found {
                on_event(*event);
            }
        })
    }

    pub fn read(&mut self, mut on_found: impl FnMut(Found)) -> std::io::Result<()> {
        while let bytes @ [_, ..] = self.file.fill_buf()? {
            for &byte in bytes {
                match byte {
                    b'\n' => std::mem::take(&mut self.line).end(&mut on_found),
                    _ => self.line.push(byte, &mut on_found),
                }
            }
            let length = bytes.len();
            self.file.consume(length);
        }
        Ok(())
    }

    pub fn is_within_a_line(&self) -> bool {
        !self.line.bytes.is_empty()
    }
}

#[derive(Default)]
struct Line {
    bytes: Vec<u8>,
    is_json: bool,
    /// Where each piece of the open text begins. The text is a JSON string, or a whole line that is not JSON.
    pieces: Vec<usize>,
    is_escaped: bool,
}

impl Line {
    fn push(&mut self, byte: u8, on_found: &mut impl FnMut(Found)) {
        let length = self.bytes.len();
        if length == 0 {
            self.is_json = byte == b'{';
            self.pieces.extend((!self.is_json).then_some(0));
        }
        if matches!(self.pieces[..], [.., start] if length - start >= PIECE) && self.may_cut_before(byte) {
            self.begin_piece(on_found);
        }
        match byte {
            _ if !self.is_json => {}
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = true,
            b'"' if self.pieces.is_empty() => self.pieces.push(length + 1),
            b'"' => self.end_text(on_found),
            _ => {}
        }
        self.bytes.push(byte);
    }

    /// Not within a character, nor within an escape such as `\u003c`.
    fn may_cut_before(&self, byte: u8) -> bool {
        let may_be_in_escape = self.is_escaped || byte != b'\\' && self.bytes[self.bytes.len() - 5..].contains(&b'\\');
        !(0x80..0xc0).contains(&byte) && !may_be_in_escape
    }

    fn begin_piece(&mut self, on_found: &mut impl FnMut(Found)) {
        self.pass_on_piece(on_found);
        if let [_, second, third] = self.pieces[..] {
            self.bytes.drain(second..third);
            self.pieces.pop();
        }
        self.pieces.push(self.bytes.len());
    }

    fn end_text(&mut self, on_found: &mut impl FnMut(Found)) {
        if self.pieces.len() > 1 {
            self.pass_on_piece(on_found);
        }
        self.pieces.clear();
    }

    /// No other string is: a snippet can quote the variables file, secrets included.
    fn pass_on_piece(&self, on_found: &mut impl FnMut(Found)) {
        let (Some(&first), Some(&last)) = (self.pieces.first(), self.pieces.last()) else { return };
        let text = String::from_utf8_lossy(&self.bytes[last..]);
        if !self.is_json {
            on_found(Found::Piece(text.into_owned()));
        } else if [r#""@message":""#, r#""detail":""#].iter().any(|key| self.bytes[..first].ends_with(key.as_bytes())) {
            on_found(Found::Piece(serde_json::from_str(&format!("\"{text}\"")).unwrap_or_else(|_| text.into_owned())));
        }
    }

    fn end(mut self, on_found: &mut impl FnMut(Found)) {
        self.end_text(on_found);
        let event = EngineEvent::parse(String::from_utf8_lossy(&self.bytes).trim_end_matches('\r'));
        if !event.is_noise() {
            on_found(Found::EngineEvent(Box::new(event)));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_text_comes_whole_in_pieces_and_its_event_keeps_both_ends() {
        for filling in ["x", "\\", "\"é\u{1}\n", "a€ plain words "] {
            let detail = format!("first{}last", filling.repeat(8 * PIECE / filling.len()));
            let snippet = json!({"code": "secret".repeat(PIECE)});
            let diagnostic = json!({"severity": "error", "summary": "s", "detail": detail, "snippet": snippet});
            let plain = detail.replace('\n', " ");
            let lines = format!("{}\n{plain}\n{{\"torn", json!({"diagnostic": diagnostic}));

            let (mut follower, mut pieces, mut events) = (Follower::new(lines.as_bytes()), String::new(), Vec::new());
            let collect = |found| match found {
                Found::Piece(piece) => pieces += &piece,
                Found::EngineEvent(event) => events.push(event),
            };
            follower.read(collect).unwrap();
            assert!(pieces == detail + &plain && events.len() == 2 && follower.is_within_a_line(), "{filling}");
            for kept in [&events[0].error().unwrap().detail, &events[1].message] {
                assert!(kept.starts_with("first") && kept.ends_with("last") && kept.len() < 4 * PIECE, "{filling}");
            }
        }
    }
}
