"""Single-turn tool use: several tools are offered, and none is executed."""

import random
from collections.abc import Iterator

from prompt_sets.templates import Item, items

SEED = 2
OUTCOME = "tool_call"
MAX_TOKENS = 256

# Each family's request, then its tools as `name(parameter:type ...) description`.
FAMILIES = {
    "weather": (
        "Do I need an umbrella in <Lisbon|Oslo|Nairobi|Lima> <this evening|tomorrow morning>?",
        "current_weather(city) Conditions right now",
        "forecast(city hours_ahead:integer) Conditions some hours from now",
        "weather_alerts(city) Official warnings in force",
    ),
    "calendar": (
        (
            "It is Monday 3 March 2031. Find me <half an hour|an hour> for the dentist late"
            " <this|next> week, preferably after lunch."
        ),
        "find_free_time(first_day last_day minutes:integer) List gaps in the calendar",
        "create_event(title start minutes:integer) Add an event",
        "list_events(day) Show one day's events",
    ),
    "email": (
        (
            "Tell orders@example.com that the <paint|timber|tiles> came <2..5> days late and that"
            " we want the delivery charge back. Keep it civil."
        ),
        "send_email(to subject body) Send a message now",
        "save_draft(to subject body) Keep a message for review",
        "search_mail(query) Find earlier messages",
    ),
    "files": (
        "Where did I put the <tax|insurance|pension> spreadsheet from last year?",
        "find_files(pattern folder) Match file names",
        "search_contents(text folder) Look inside files",
        "list_folder(folder) Show a folder's entries",
    ),
    "database": (
        (
            "The table sales has the columns region, sold_on and amount. Which <three|five> regions"
            " grew most between <2028|2029> and 2030?"
        ),
        "run_sql(query) Run a read-only query",
        "describe_table(table) Show columns and types",
        "sample_rows(table count:integer) Show a few rows",
    ),
    "shell": (
        "The disk holding /var is <91..99>% full. Find out what is using it, and delete nothing.",
        "run_command(command) Run a shell command",
        "disk_usage(path depth:integer) Sizes of the folders under a path",
        "read_file(path) Show a text file",
    ),
    "search": (
        (
            "I half remember a study saying that <houseplants clean the air|coffee dehydrates"
            " you|goldfish forget quickly>. Is that still believed?"
        ),
        "web_search(query) Search the web",
        "search_papers(query since_year:integer) Search scholarly articles",
        "open_encyclopedia(title) Read an encyclopedia entry",
    ),
    "calculator": (
        "Split <120..380> euros and a <10..18>% tip among <3..7> of us.",
        "evaluate(expression) Work out an arithmetic expression",
        "split_bill(total:number people:integer) Divide an amount equally",
        "percentage(amount:number percent:number) A percentage of an amount",
    ),
    "conversion": (
        "My recipe wants <2..5> cups of <flour|milk|sugar>, and I have only metric scales.",
        "convert_units(amount:number from_unit to_unit) Convert between units of one kind",
        "ingredient_weight(ingredient millilitres:number) The weight of a volume",
        "scale_recipe(factor:number) Multiply all quantities",
    ),
    "travel": (
        (
            "I must get from <Vienna|Lyon|Turin> to <Zurich|Munich> by noon on 14 May 2031. I"
            " dislike flying but dislike being late more."
        ),
        "search_trains(origin destination arrive_by) Rail connections",
        "search_flights(origin destination day) Flights on a day",
        "search_hotels(city night) Rooms for a night",
    ),
    "home": (
        "Make the <living room|bedroom|study> right for <reading|a nap|a film>.",
        "set_lights(room brightness:integer) Brightness from 0 to 100",
        "set_thermostat(room celsius:number) Target temperature",
        "move_blinds(room closed:boolean) Open or close the blinds",
    ),
    "music": (
        "Play something for <a rainy afternoon|cleaning the flat|a long drive>.",
        "play_playlist(mood) Start a playlist by mood",
        "play_genre(genre shuffle:boolean) Start a genre",
        "set_volume(level:integer) Volume from 0 to 10",
    ),
    "support": (
        (
            "A customer writes: Order <10000..99999> came with a cracked lid. It still works, more"
            " or less, but it was a gift and I am embarrassed. This is the second time this year. I"
            " would rather not post it back, since the post office is an hour away. Decide the"
            " first step."
        ),
        "look_up_order(order_id) Show an order and its history",
        "refund(order_id percent:integer) Give money back",
        "send_replacement(order_id part) Ship a part or the whole item",
        "escalate(order_id reason) Pass the case to a supervisor",
    ),
    "tracker": (
        (
            "Record this: exporting a report of more than <2..9>000 rows gives an empty file, but"
            " only in the <German|Japanese> locale, and only since the last release."
        ),
        "create_issue(title description priority:integer) File a new issue; priority 1 is highest",
        "search_issues(query) Look for existing issues",
        "add_comment(issue:integer text) Comment on an issue",
    ),
    "monitoring": (
        (
            "An alert fired at 0<1..5>:<10..59>. The <checkout|login> service's slowest requests"
            " went from 300 ms to <3..9> s. Errors are flat, traffic is normal, and a deployment"
            " finished twenty minutes earlier. One database replica also restarted during the"
            " night. You are on call: take one action."
        ),
        "query_logs(service filter minutes:integer) Search recent logs",
        "show_metric(service metric) Plot a metric",
        "roll_back(service) Return to the previous version",
        "page_team(team message) Wake a team",
    ),
    "banking": (
        "Put about a <tenth|fifth> of my <1800..3200> euro pay into savings, now and every month.",
        "transfer(to_account amount:number) Move money once",
        "standing_order(to_account amount:number day_of_month:integer) Move money monthly",
        "balance(account) Show a balance",
    ),
    "maps": (
        (
            "I am at the north gate of the park with a <pushchair|heavy suitcase> and need a"
            " <pharmacy|cash machine> soon."
        ),
        "find_nearby(kind metres:integer) Places within a distance",
        "directions(destination step_free:boolean) A walking route",
        "call_taxi(pickup) Order a car",
    ),
    "language": (
        (
            "What does the sign '<Frisch gestrichen|Chaussée déformée|Vietato calpestare le"
            " aiuole>' want from me?"
        ),
        "translate(text target_language) Translate a text",
        "detect_language(text) Name a text's language",
        "define(word language) Look up one word",
    ),
    "inventory": (
        (
            "We have <20..60> boxes of gloves, use about <6..12> a day, and deliveries take <4..8>"
            " days. Item code GL-<100..999>. Do what is needed to last the month."
        ),
        "place_order(item quantity:integer urgent:boolean) Order from the supplier",
        "stock_level(item) Show the counted stock",
        "set_reorder_point(item quantity:integer) Order automatically below a level",
    ),
    "reminders": (
        (
            "Don't let me forget the <bread in the oven|washing|parking meter>; it needs another"
            " <twenty minutes or so|three quarters of an hour>."
        ),
        "start_timer(minutes:integer label) Ring after some minutes",
        "add_reminder(text when) Remind at a time",
        "add_to_list(list_name entry) Add to a list",
    ),
}


def generate(chance: random.Random) -> Iterator[Item]:
    requests = {family: request for family, (request, *_) in FAMILIES.items()}
    for item in items(requests, 2, chance):
        item["messages"].insert(0, {"role": "system", "content": "Answer by calling one tool."})
        yield item | {"tools": [_tool(line) for line in FAMILIES[item["family"]][1:]]}


def _tool(line: str) -> Item:
    name, _, rest = line.partition("(")
    parameters, _, description = rest.partition(") ")
    typed = (parameter.partition(":") for parameter in parameters.split())
    properties = {key: {"type": kind or "string"} for key, _, kind in typed}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}
