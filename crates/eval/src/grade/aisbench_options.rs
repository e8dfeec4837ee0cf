//! AISBench's search for a chosen option: the first phrase of its list that a reply has.

use super::compiled;

/// `@` is any of the options.
#[rustfmt::skip]
const PHRASES: &[&str] = &[
    r"答案是?\s*(@)", r"答案是?\s*：\s*(@)", r"答案是?\s*:\s*(@)", r"答案选项应?该?是\s*(@)",
    r"答案选项应?该?为\s*(@)", r"答案应该?是\s*(@)", r"答案应该?选\s*(@)", r"答案选项为?\s*：\s*(@)",
    r"答案选项为?\s+\(?\*{0,2}(@)", r"答案选项是?\s*:\s*(@)", r"答案为\s*(@)", r"答案选\s*(@)",
    r"选择?\s*(@)", r"故选?\s*(@)只有选?项?\s?@\s?是?对", r"只有选?项?\s?(@)\s?是?错",
    r"只有选?项?\s?(@)\s?不?正确", r"只有选?项?\s?(@)\s?错误", r"说法不?对选?项?的?是\s?(@)",
    r"说法不?正确选?项?的?是\s?(@)", r"说法错误选?项?的?是\s?(@)", r"(@)\s?是正确的", r"(@)\s?是正确答案",
    r"选项\s?(@)\s?正确", r"所以答\s?(@)", r"所以\s?(@)[.。$]?$", r"所有\s?(@)[.。$]?$",
    r"[\s，：:,](@)[。，,.]?$", r"[\s，,：:][故即](@)[。.]?$", r"[\s，,：:]因此(@)[。.]?$",
    r"[是为。]\s?(@)[。.]?$", r"因此\s?(@)[。.]?$", r"显然\s?(@)[。.]?$",
    r"答案是\s?(\S+)(?:。|$)", r"答案应该是\s?(\S+)(?:。|$)", r"答案为\s?(\S+)(?:。|$)",
    r"(?i)ANSWER\s*:\s*(@)", r"[Tt]he answer is:?\s+\(?(@)", r"[Tt]he answer is:?\s+\(?\*{0,2}(@)",
    r"[Tt]he answer is option:?\s+\(?(@)", r"[Tt]he correct answer is:?\s+\(?(@)",
    r"[Tt]he correct answer is option:?\s+\(?(@)", r"[Tt]he correct answer is.*?boxed\{(@)\}",
    r"[Tt]he correct option is.*?boxed\{(@)\}", r"[Tt]he correct answer option is.*?boxed\{(@)\}",
    r"[Tt]he answer to the question is:?\s+\(?(@)", r"^选项\s?(@)", r"^(@)\s?选?项",
    r"(\s|^)@[\s。，,：:.$]", r"1.\s?(.*?)$", r"1.\s?(@)[.。$]?$", r"(@):", r"(@)",
];

pub(super) fn extract(text: &str, options: &str) -> Option<String> {
    PHRASES.iter().find_map(|phrase| {
        let phrase = compiled(&format!("(?s){}", phrase.replace('@', &format!("[{options}]"))));
        let found = phrase.captures(text.trim())?;
        let part = found.get(1).filter(|group| !group.is_empty()).unwrap_or(found.get_match());
        options.chars().find(|&option| part.as_str().contains(option)).map(Into::into)
    })
}
