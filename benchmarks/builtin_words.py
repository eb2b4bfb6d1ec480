"""Which words name a sound. This list was written before any caption of the built-in models.

Each entry is a regular expression that must match from the start of a word.
"""

import re

ESC50 = {
    "airplane": r"airplane|aeroplane|plane|aircraft|jet",
    "breathing": r"breath|pant(s|ing)|gasp|exhal|inhal|wheez",
    "brushing_teeth": r"brush|toothbrush|teeth",
    "can_opening": r"can\b|cans\b|pop(s|ping)?\b|fizz",
    "car_horn": r"horn|honk|toot",
    "cat": r"cat\b|cats\b|kitten|meow|purr",
    "chainsaw": r"chainsaw|chain saw",
    "chirping_birds": r"bird|tweet",
    "church_bells": r"bell\b|bells\b|chim(e|ing)",
    "clapping": r"clap|applau",
    "clock_alarm": r"alarm|beep|buzzer",
    "clock_tick": r"tick|clock",
    "coughing": r"cough",
    "cow": r"cow\b|cows\b|cattle|moo(s|ing)?\b",
    "crackling_fire": r"fire\b(?! (truck|engine|alarm))|crackl|flame",
    "crickets": r"cricket|insect",
    "crow": r"(?<!rooster )crows?\b|caw|raven",
    "crying_baby": r"baby|babies|infant|cry|cries",
    "dog": r"dog|bark|pupp",
    "door_wood_creaks": r"creak|squeak",
    "door_wood_knock": r"knock",
    "drinking_sipping": r"drink|sip(s|ping)?\b|gulp|swallow|slurp",
    "engine": r"engine|motor|idl(e|ing)",
    "fireworks": r"firework|firecracker|explo",
    "footsteps": r"footstep|steps|walk",
    "frog": r"frog|croak|toad",
    "glass_breaking": r"glass|shatter",
    "hand_saw": r"saw",
    "helicopter": r"helicopter|chopper",
    "hen": r"hens?\b|chicken|cluck",
    "insects": r"insect|bees?\b|fly\b|flies\b(?! (by|over|past))|mosquito|wasp|bug",
    "keyboard_typing": r"typ(e|ing)|keyboard",
    "laughing": r"laugh|giggl|chuckl",
    "mouse_click": r"click",
    "pig": r"pig\b|pigs\b|oink",
    "pouring_water": r"pour|trickl|fill",
    "rain": r"rain",
    "rooster": r"rooster|cock|crowing",
    "sea_waves": r"wave|ocean|sea\b|surf\b",
    "sheep": r"sheep|lamb|bleat|baa",
    "siren": r"siren",
    "sneezing": r"sneez",
    "snoring": r"snor(e|ing)",
    "thunderstorm": r"thunder|storm",
    "toilet_flush": r"toilet|flush",
    "train": r"train|rail|locomotive",
    "vacuum_cleaner": r"vacuum",
    "washing_machine": r"wash(ing machine|er)|laundry",
    "water_drops": r"drip|drop",
    "wind": r"wind\b|winds\b|gust|breeze",
}
MUSIC = (
    r"music|melod|song|sing(s|ing|er)?\b|choir|instrument|orchestra|band\b|guitar|bass\b|banjo|"
    r"piano|organ|synthesi[sz]er|drum|cymbal|hi-hat|percussion|violin|cello|string|trumpet|"
    r"trombone|brass|flute|saxophone|clarinet|harp|harmonica|accordion|xylophone|marimba|"
    r"glockenspiel|gong|sitar|ukulele|mandolin|bagpipe|tambourine|tabla"
)
SPEECH = r"speak|talk|speech|voice|convers|narrat"
MAN = r"m[ae]n\b|man's|male|guy"
WOMAN = r"wom[ae]n|female|lad(y|ies)"


def place(words: str, caption: str) -> int | None:
    """Where the caption first names the sound."""
    match = re.search(rf"\b(?:{words})", caption.lower())
    return match.start() if match else None


def names(words: str, caption: str) -> bool:
    return place(words, caption) is not None
