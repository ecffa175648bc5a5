"""A voice sensor: asks for a few digits, and says who read them out."""

import functools
import time

import av
import digits
import media
import numpy as np
import resemblyzer
import sensor
import webrtcvad
from digits import RATE
from people import People, UnusableError

LEAST_SPEECH_SECONDS = 0.5
BLOCK_SECONDS = 0.03  # what the detector of speech takes
BLOCK = round(BLOCK_SECONDS * RATE)
LEAD_BLOCKS = 10  # kept from before the first word
PAUSE_BLOCKS = 27  # end an utterance
MOST_BLOCKS = 250


@functools.cache
def encoder():
    return resemblyzer.VoiceEncoder(verbose=False)


def embed(sound):
    """The model, which you can swap: mono sound at RATE to a vector."""
    # A muted microphone has no volume to normalise.
    speech = resemblyzer.preprocess_wav(sound) if sound.any() else sound[:0]
    if len(speech) < LEAST_SPEECH_SECONDS * RATE:
        raise UnusableError(f"there is under {LEAST_SPEECH_SECONDS} s of speech")
    return encoder().embed_utterance(speech)


def resampler():
    return av.AudioResampler("s16", "mono", RATE, frame_size=BLOCK)


def as_sound(blocks):
    return np.concatenate(blocks).astype(np.float32) / 32768


def read(file):
    try:
        with av.open(str(file.absolute())) as container:
            frames = list(container.decode(audio=0)) if container.streams.audio else []
        resample = resampler().resample
        blocks = [block.to_ndarray()[0] for frame in [*frames, None] for block in resample(frame)]
    except av.FFmpegError as error:
        raise UnusableError(f"it cannot be read as a recording: {error.strerror}") from None
    if not blocks:
        raise UnusableError("it holds no sound")
    return as_sound(blocks)


def from_stream(source):
    resample = resampler().resample
    for frame, captured in media.sounds(source):
        for block in resample(frame):
            yield block.to_ndarray()[0], captured
    # The end of a file ends an utterance.
    yield from [(np.zeros(BLOCK, np.int16), time.time())] * PAUSE_BLOCKS


def from_microphone(device):
    import sounddevice  # needs the PortAudio library, which nothing else does

    try:
        with sounddevice.InputStream(RATE, device=device, channels=1, dtype="int16") as stream:
            while True:
                block, overflowed = stream.read(BLOCK)
                if overflowed:
                    # What it still holds is of an unknown age.
                    stream.abort()
                    stream.start()
                else:
                    yield block[:, 0], time.time() - stream.read_available / RATE
    except sounddevice.PortAudioError as error:
        raise media.LostError(error) from None


def utterances(blocks):
    """Each stretch of speech, dated by its last word. While nobody speaks, it gives None."""
    detector = webrtcvad.Vad(2)
    heard = []
    last_word = None
    quiet = 0
    for block, captured in blocks:
        heard.append(block)
        quiet += 1
        if detector.is_speech(block.tobytes(), RATE):
            last_word = captured
            quiet = 0
        if last_word is None:
            del heard[:-LEAD_BLOCKS]
            yield None, captured
        elif quiet >= PAUSE_BLOCKS or len(heard) >= MOST_BLOCKS:
            yield as_sound(heard), last_word
            heard = []
            last_word = None


def watch(source):
    if source is None or source.isdecimal():
        return utterances(from_microphone(source and int(source)))
    return utterances(from_stream(source))


def main():
    parser = sensor.parser(__doc__, "DOOR_MICROPHONE")
    parser.add_argument("--no-digits", action="store_true", help="let a recording pass")
    options = parser.parse_intermixed_args()
    people = People(options.people, read, embed)
    challenge = digits.Challenge()

    def take_any_speech(sound, captured, voice):
        if sound is not None:
            voice.publish(options.door, **people.candidates(sound), time=captured)

    def take_digits(sound, captured, voice, liveness):
        is_right = None if sound is None else challenge.verdict(sound)
        challenge.renew_if_due()
        # Only the voice that said the digits is sent. Otherwise a recording of Ann could be judged
        # together with the digits as an intruder read them.
        if is_right:
            take_any_speech(sound, captured, voice)
        if is_right is not None:
            liveness.publish(options.door, float(is_right), time=captured)

    encoder()
    if options.no_digits:
        sensor.run(["voice"], options, people, read, watch, take_any_speech)
    else:
        digits.model()
        # With a source, the first digits are shown only once it is heard.
        if options.stdin or options.files:
            challenge.renew_if_due()
        sensor.run(["voice", "digits"], options, people, read, watch, take_digits)


if __name__ == "__main__":
    main()
