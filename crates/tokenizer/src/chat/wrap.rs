//! Breaks a line as Python's `textwrap` does. Widths count characters.

pub(super) struct Wrapper {
    /// At least 1.
    pub width: usize,
    pub breaks_long_words: bool,
    pub breaks_on_hyphens: bool,
}

impl Wrapper {
    pub fn wrap(&self, text: &str) -> Vec<String> {
        let text = Vec::from_iter(text.chars());
        let mut pieces = Vec::from_iter(self.pieces(&text).into_iter().rev());
        let is_blank =
            |piece: &mut &[char]| piece.iter().all(|character| character.is_whitespace());
        let mut lines = Vec::new();
        while !pieces.is_empty() {
            if !lines.is_empty() {
                pieces.pop_if(is_blank);
            }
            let (mut line, mut room) = (Vec::new(), self.width);
            while let Some(piece) = pieces.pop_if(|piece| piece.len() <= room) {
                room -= piece.len();
                line.push(piece);
            }
            if let Some(long) = pieces.last_mut().filter(|piece| piece.len() > self.width) {
                if self.breaks_long_words {
                    let (head, tail) = long.split_at(self.cut(&long[..room]));
                    line.push(head);
                    *long = tail;
                } else if line.is_empty() {
                    line.extend(pieces.pop());
                }
            }
            line.pop_if(is_blank);
            lines.extend((!line.is_empty()).then(|| String::from_iter(line.concat())));
        }
        lines
    }

    /// How much to take of the part of a long word that fits: up to a hyphen, if there is one.
    fn cut(&self, fitting: &[char]) -> usize {
        let hyphen = fitting.iter().rposition(|&character| character == '-');
        hyphen
            .filter(|&at| self.breaks_on_hyphens && fitting[..at].iter().any(|&c| c != '-'))
            .map_or(fitting.len(), |at| at + 1)
    }

    /// Words and the spaces between them. A line may end after any piece.
    fn pieces<'a>(&self, text: &'a [char]) -> Vec<&'a [char]> {
        let is_space = |at: usize| matches!(text[at], '\t'..='\r' | ' ');
        let (mut pieces, mut start) = (Vec::new(), 0);
        for at in 1..=text.len() {
            if at == text.len()
                || is_space(at - 1) != is_space(at)
                || self.breaks_on_hyphens && is_break_at_hyphen(text, start, at)
            {
                pieces.push(&text[start..at]);
                start = at;
            }
        }
        pieces
    }
}

/// Whether a piece that began at `start` ends before `at`: after the hyphen in a compound word,
/// or on either side of a dash between words.
fn is_break_at_hyphen(text: &[char], start: usize, at: usize) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_letter = |c: char| is_word(c) && !c.is_numeric();
    let is_dash_from = |from: usize| {
        let follows_a_word =
            from > 0 && (is_word(text[from - 1]) || "!\"'&.,?".contains(text[from - 1]));
        follows_a_word && {
            let length = text[from..].iter().take_while(|&&c| c == '-').count();
            length > 1 && text.get(from + length).is_some_and(|&c| is_word(c))
        }
    };
    let has_word_before = match text[..at] {
        [.., a, b, '-'] if is_letter(a) && is_letter(b) => true,
        [.., a, '-', b, '-'] => is_letter(a) && is_letter(b),
        _ => false,
    };
    let has_word_after = match text[at..] {
        [a, '-', b, ..] | [a, b, ..] => is_letter(a) && is_letter(b),
        _ => false,
    };
    has_word_before && has_word_after
        || is_dash_from(at)
        || text[at - 1] == '-' && text[at] != '-' && is_dash_from(start)
}
