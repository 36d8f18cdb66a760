"""Compiles a caller's regular expression with RE2, which takes time in proportion to the text."""

from typing import TYPE_CHECKING, Any, cast

from minutebook.domain import errors, limits

if TYPE_CHECKING:
    import re


def compile_regex(pattern: str, field: str) -> "re.Pattern[Any]":
    """Raises `InvalidArgument`, naming the request's `field`, if RE2 refuses the pattern.

    As in grep, `^` and `$` match at each line. The result has the methods of a standard pattern,
    and takes text or UTF-8 bytes.
    """
    import re2  # Most commands never need it.

    options = re2.Options()
    options.log_errors = False  # RE2 would write the pattern to standard error.
    options.never_capture = True
    try:
        compiled = re2.compile(f"(?m){pattern}", options)
    except re2.error as error:
        # What follows the colon is a part of the pattern, which may be a secret.
        problem = error.args[0].decode(errors="replace").partition(":")[0]
        raise errors.InvalidArgument(
            f"{field}: this is not a regular expression that RE2 accepts ({problem}). "
            "RE2 has no lookahead, lookbehind or backreferences.",
            field=field,
        ) from None
    limits.REGEX_INSTRUCTIONS.check(compiled.programsize)
    return cast("re.Pattern[Any]", compiled)
