"""The stories that a table is told in. No split shares a name with another."""

from typing import NamedTuple


class Scenario(NamedTuple):
    """Spaces separate the names in `options` and in `attributes`."""

    opening: str
    options: str
    attributes: str


SCENARIOS = {
    "train": [
        Scenario(
            "Your team must book a hotel.",
            "Alder Birch Cedar Maple Rowan Willow",
            "price location comfort breakfast service quiet",
        ),
        Scenario(
            "Your committee must hire a supplier.",
            "Apex Borealis Crest Dynamo Ember Forge",
            "cost speed quality support range reliability",
        ),
        Scenario(
            "Your lab must buy a microscope.",
            "Falcon Heron Kestrel Osprey Raven Swift",
            "resolution stability software warranty weight upkeep",
        ),
        Scenario(
            "Your club must pick a campsite.",
            "Canyon Delta Fjord Glen Mesa Ridge",
            "water shade access views safety space",
        ),
        Scenario(
            "Your firm must lease an office.",
            "Atrium Bastion Citadel Dome Forum Gallery",
            "rent light parking size transit heating",
        ),
        Scenario(
            "Your family must buy a car.",
            "Comet Eclipse Meteor Nova Orbit Pulsar",
            "mileage handling storage resale power noise",
        ),
        Scenario(
            "Your school must adopt a textbook.",
            "Amber Coral Indigo Ivory Olive Scarlet",
            "clarity depth exercises pictures accuracy binding",
        ),
        Scenario(
            "Your farm must plant one variety.",
            "Aurora Breeze Dawn Frost Harvest Solstice",
            "yield taste hardiness demand ripening colour",
        ),
        Scenario(
            "Your band must choose a studio.",
            "Anthem Ballad Chorus Echo Lyric Tempo",
            "acoustics equipment fees hours staff distance",
        ),
        Scenario(
            "Your town must approve one bridge design.",
            "Basalt Flint Granite Marble Quartz Slate",
            "strength budget looks capacity lifespan schedule",
        ),
        Scenario(
            "Your team must adopt a database.",
            "Badger Beaver Lynx Marten Otter Wolf",
            "latency scaling security tooling licence backups",
        ),
        Scenario(
            "Your crew must charter a boat.",
            "Anchor Beacon Compass Harbor Lantern Voyager",
            "cabins engine fuel radar deck galley",
        ),
    ],
    "val": [
        Scenario(
            "Your clinic must order a scanner.",
            "Atlas Hermes Juno Minerva Titan Vesta",
            "sharpness dosage throughput training servicing footprint",
        ),
        Scenario(
            "Your society must book a caterer.",
            "Basil Clove Fennel Ginger Saffron Thyme",
            "flavour portions hygiene variety punctuality value",
        ),
        Scenario(
            "Your museum must hire a courier.",
            "Arrow Bolt Dart Flash Rocket Sprint",
            "packing insurance tracking coverage record courtesy",
        ),
    ],
    "test": [
        Scenario(
            "Your library must pick a catalogue system.",
            "Codex Folio Ledger Quill Scroll Vellum",
            "search uptime imports privacy reports manuals",
        ),
        Scenario(
            "Your expedition must take one route.",
            "Glacier Lagoon Prairie Savanna Steppe Tundra",
            "weather terrain shelter supplies signal length",
        ),
        Scenario(
            "Your studio must buy a kiln.",
            "Bronze Cobalt Copper Nickel Silver Zinc",
            "evenness volume controls insulation venting durability",
        ),
    ],
}
