"""Liveness: random digits that the visitor reads aloud, which an earlier recording cannot hold."""

import functools
import re
import secrets
import time

MODEL = "openai/whisper-tiny"
RATE = 16_000
LENGTH = 5
LIFE_SECONDS = 30.0
_FEWEST_IN_A_TRY = 3
_NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_DIGIT_OF = {name: str(digit) for digit, name in enumerate(_NAMES)} | {"oh": "0"}


@functools.cache
def model():
    import transformers  # slow to import

    transformers.logging.set_verbosity_error()  # its advice would bury the digits
    transformers.logging.disable_progress_bar()
    network = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    return transformers.WhisperProcessor.from_pretrained(MODEL), network


def transcribe(sound):
    """The model, which you can swap: mono sound at RATE to text. It is never told the digits."""
    processor, network = model()
    heard = processor(sound, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
    tokens = network.generate(**heard, language="en", task="transcribe", max_new_tokens=24)
    return processor.decode(tokens[0], skip_special_tokens=True)


def spelled(text):
    """'Four, 7-2.' gives '472'. Other words stay, so that nobody else's speech can ride along."""
    return "".join(_DIGIT_OF.get(word, word) for word in re.findall(r"[^\W\d]+|\d", text.lower()))


def show(digits):
    """Replace this to use a display at the door. A loudspeaker would answer its own question."""
    print("say:", *digits, flush=True)


class Challenge:
    """Each set of digits is good for one try, and for LIFE_SECONDS."""

    def __init__(self, clock=time.monotonic):
        self._clock = clock
        self._digits = None
        self._expires = 0.0

    def renew_if_due(self):
        if self._digits is None or self._clock() >= self._expires:
            self._digits = "".join(secrets.choice("0123456789") for _ in range(LENGTH))
            self._expires = self._clock() + LIFE_SECONDS
            show(self._digits)

    def verdict(self, sound):
        """Whether it holds the digits and nothing else. None if it is only talk, and no try."""
        said = spelled(transcribe(sound))
        if sum(map(str.isdecimal, said)) < _FEWEST_IN_A_TRY:
            return None
        asked, self._digits = self._digits, None
        return said == asked
