"""The stories that a table is told in. No split shares a name with another."""

from typing import NamedTuple


class Scenario(NamedTuple):
    opening: str
    options: list[str]
    attributes: list[str]


def _scenario(opening: str, options: str, attributes: str) -> Scenario:
    return Scenario(opening, options.split(), attributes.split())


SCENARIOS = {
    "train": [
        _scenario(
            "Your team must book a hotel.",
            "Alder Birch Cedar Maple Rowan Willow",
            "price location comfort breakfast service quiet",
        ),
        _scenario(
            "Your committee must hire a supplier.",
            "Apex Borealis Crest Dynamo Ember Forge",
            "cost speed quality support range reliability",
        ),
        _scenario(
            "Your lab must buy a microscope.",
            "Falcon Heron Kestrel Osprey Raven Swift",
            "resolution stability software warranty weight upkeep",
        ),
        _scenario(
            "Your club must pick a campsite.",
            "Canyon Delta Fjord Glen Mesa Ridge",
            "water shade access views safety space",
        ),
        _scenario(
            "Your firm must lease an office.",
            "Atrium Bastion Citadel Dome Forum Gallery",
            "rent light parking size transit heating",
        ),
        _scenario(
            "Your family must buy a car.",
            "Comet Eclipse Meteor Nova Orbit Pulsar",
            "mileage handling storage resale power noise",
        ),
        _scenario(
            "Your school must adopt a textbook.",
            "Amber Coral Indigo Ivory Olive Scarlet",
            "clarity depth exercises pictures accuracy binding",
        ),
        _scenario(
            "Your farm must plant one variety.",
            "Aurora Breeze Dawn Frost Harvest Solstice",
            "yield taste hardiness demand ripening colour",
        ),
        _scenario(
            "Your band must choose a studio.",
            "Anthem Ballad Chorus Echo Lyric Tempo",
            "acoustics equipment fees hours staff distance",
        ),
        _scenario(
            "Your town must approve one bridge design.",
            "Basalt Flint Granite Marble Quartz Slate",
            "strength budget looks capacity lifespan schedule",
        ),
        _scenario(
            "Your team must adopt a database.",
            "Badger Beaver Lynx Marten Otter Wolf",
            "latency scaling security tooling licence backups",
        ),
        _scenario(
            "Your crew must charter a boat.",
            "Anchor Beacon Compass Harbor Lantern Voyager",
            "cabins engine fuel radar deck galley",
        ),
    ],
    "val": [
        _scenario(
            "Your clinic must order a scanner.",
            "Atlas Hermes Juno Minerva Titan Vesta",
            "sharpness dosage throughput training servicing footprint",
        ),
        _scenario(
            "Your society must book a caterer.",
            "Basil Clove Fennel Ginger Saffron Thyme",
            "flavour portions hygiene variety punctuality value",
        ),
        _scenario(
            "Your museum must hire a courier.",
            "Arrow Bolt Dart Flash Rocket Sprint",
            "packing insurance tracking coverage record courtesy",
        ),
    ],
    "test": [
        _scenario(
            "Your library must pick a catalogue system.",
            "Codex Folio Ledger Quill Scroll Vellum",
            "search uptime imports privacy reports manuals",
        ),
        _scenario(
            "Your expedition must take one route.",
            "Glacier Lagoon Prairie Savanna Steppe Tundra",
            "weather terrain shelter supplies signal length",
        ),
        _scenario(
            "Your studio must buy a kiln.",
            "Bronze Cobalt Copper Nickel Silver Zinc",
            "evenness volume controls insulation venting durability",
        ),
    ],
}
