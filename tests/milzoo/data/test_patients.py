"""No accepted run has one person in two sets, and tables with no sign of patients still run."""

import random
from collections import defaultdict
from uuid import UUID

import numpy as np
import pytest

from bench.protocol.settings import Settings
from bench.protocol.splits import make_splits
from milzoo.data.ids import id_keys
from milzoo.data.load import cohort_from_arrays, load_cohort
from milzoo.data.patient_signs import column_groups_like_patients, stem_groups_like_patients
from milzoo.data.source import CohortSource
from milzoo.errors import InputError
from tests import formats

N = 60
IDS = [f"s{n:02}" for n in range(N)]
LABELS = ["ab"[n % 2] for n in range(N)]  # also constant for n % 20


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("patients")
    for n, name in enumerate([*IDS, "who3_rescan", "other"]):
        np.save(formats.place(root / "f" / f"{name}.npy"), np.full((1, 2), n, np.float32))
    return root


@pytest.fixture
def read(root):
    def write(name, columns):
        return formats.write_table(root / name, [columns, *zip(*columns.values(), strict=True)])

    def read(columns, test=None, **options):
        count = len(next(iter(columns.values()), IDS))
        labels = write("t.csv", {"slide_id": IDS[:count], "label": LABELS[:count]} | columns)
        if test:
            options["test_labels"] = write("x.csv", {"slide_id": IDS[-2:], "label": "ab"} | test)
        source = CohortSource(features=root / "f", labels=labels, **options)
        return load_cohort(source, root / "cache", only=None, share=True)

    return read


def groups(cohort):
    found = defaultdict(set)
    for patient, slides in zip(cohort.patients, cohort.slides, strict=True):
        found[patient].update(map(IDS.index, slides))
    return sorted(map(sorted, found.values()))


BY_TWENTY = [[n, n + 20, n + 40] for n in range(20)]


@pytest.mark.parametrize(
    "name",
    ["subject_id", "MRN", "person_id", "Patient Identifier", "submitter_id", "anonPatientID"],
)
def test_a_person_wins_over_the_accession_number(read, name):
    cohort = read({"case_id": range(N), name: [f"who{n % 20}" for n in range(N)]})
    assert groups(cohort) == BY_TWENTY
    assert cohort.patients[0] == "who0"
    assert cohort.columns["patient"] == f"{name}', 'case_id"


@pytest.mark.parametrize(
    ("name", "values"), [("case_no", "123"), ("donor", ["living", "dead"]), ("case", "01")]
)
def test_a_category_under_a_persons_name_links_nobody(read, name, values):
    cells = [values[n // 7 % len(values)] for n in range(N)]
    assert groups(read({name: cells, "patient_id": [n % 20 for n in range(N)]})) == BY_TWENTY


def test_a_few_subjects_still_link_their_cases(read):
    assert len(groups(read({"case_id": range(N), "subject": "ABCD" * 15}))) == 4


def test_links_run_through_other_slides_but_not_through_placeholders(read):
    columns = {
        "case_id": ["a", "a", "b", "c", "d", "1", "unknown", "e"],
        "mrn": ["1", "2", "2", "Unknown", "[Not Available]", "", "7", "Unknown"],
    }
    assert groups(read(columns)) == [[0, 1, 2], [3], [4], [5], [6], [7]]
    assert groups(read(columns, patient_column="case_id", drop=True))[0] == [0, 1, 2]
    with pytest.raises(InputError, match="2 slides with no patient: s02, s03"):
        read({"case_id": ["a", "b", "unknown", "N/A"]})


@pytest.mark.parametrize(
    "same",
    [("P-007", "p7", "P 7.", "p_07"), ("12-345", "12345", "012345.0"), ("Müller", "MULLER.")],
)
def test_spellings_of_one_id(same):
    keys = id_keys([*same, "1-11", "11-1", "p70", "1.1", "1.10"])
    assert len({keys[name] for name in same}) == 1
    assert len(set(keys.values())) == 6


def test_spellings_of_one_site(read):
    cohort = read({"hospital": ["Leeds", "leeds", "Leeds.", "02", "2", "NA"]})
    assert cohort.sites == ("Leeds",) * 3 + ("02", "02", "NA")


def test_a_patient_from_two_sites_ties_them(read):
    sites = [f"site{n // 2 % 10}" for n in range(N)]
    sites[40] = "site5"  # the third slide of patient 0, whose first is from site0
    cohort = read({"patient": [n % 20 for n in range(N)], "site": sites}, bag="patient")
    settings = Settings().updated({"split.group": "site", "split.folds": 3})
    for split in make_splits(cohort, settings):
        seen = [
            {sites[IDS.index(slide)] for bag in bags for slide in cohort.slides[bag]}
            for bags in split.parts.values()
        ]
        assert sum(map(len, seen)) == 10


def test_an_unknown_column_is_named_and_none_splits_by_slide(read):
    columns = {"case_id": range(N), "study_id": [n % 20 + 500 for n in range(N)]}
    with pytest.raises(InputError, match="--patient-column study_id"):
        read(columns, drop=True)
    assert groups(read(columns, patient_column="study_id")) == BY_TWENTY
    assert read(columns, patient_column="none").patients is None
    with pytest.raises(InputError, match="--patient-column study_id"):  # 40 cases of 20 people
        read(columns | {"case_id": [n % 40 for n in range(N)]})


@pytest.mark.parametrize(
    ("train", "test", "cause"),
    [
        ("patient_id", {"person_id": ["WHO-3", "new"]}, "both train and test: WHO-3"),
        ("patient_id", {"case_id": [1, 2], "MRN": ["who3", "new"]}, "both train and test"),
        ("patient_id", {"wer": ["who3", "new1"]}, "'wer' of .*x.csv has ids that the other"),
        ("who", {"wer": ["who3", "new1"]}, "has ids that the other table has too"),
        ("patient_id", {"slide_id": ["who3_rescan", "other"]}, r"who3_rescan \(who3\)"),
    ],
)
def test_training_patients_in_an_external_table(read, train, test, cause):
    with pytest.raises(InputError, match=cause):
        read({train: [f"who{n}" for n in range(20)]}, test)


def test_an_external_table_of_other_people_runs(read):
    train = {"no": range(20), "age": [50 + n % 7 for n in range(20)]}
    assert len(read(train, {"no": [0, 1], "age": [50, 51]}).splits[0].test) == 2


def column(make, count=200, people=None, seed=0):
    """Slides in random order. With `people`, labels go by person."""
    rng = random.Random(seed)
    owners = [n % (people or count) for n in range(count)]
    rng.shuffle(owners)
    label, value = [rng.choice("ab") for _ in owners], [make(rng, n) for n in range(count)]
    return tuple({f"s{n}": of[who] for n, who in enumerate(owners)} for of in (value, label))


@pytest.mark.parametrize("count", [40, 200, 2000])
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("age", lambda r, n: str(r.randint(35, 90))),
        ("Patient Age", lambda r, n: str(40 + n % 20)),
        ("edad", lambda r, n: str(r.randint(35, 90))),
        ("sex", lambda r, n: r.choice("MF")),
        ("stage", lambda r, n: f"T{r.randint(1, 4)}N{r.randint(0, 2)}"),
        ("pT", lambda r, n: f"pT{r.randint(1, 4)}{r.choice('abc')}"),
        ("source_site_id", lambda r, n: f"A{r.randint(1, 30)}"),
        ("scanner_id", lambda r, n: f"SS{r.randint(7001, 7008)}"),
        ("batch", lambda r, n: f"B{n // 5}"),
        ("scanned", lambda r, n: f"2021-03-{r.randint(10, 28)}"),
        ("n_tiles", lambda r, n: str(r.randint(10_000, 10_300))),
        ("mpp", lambda r, n: r.choice(["0.25", "0.2521", "0.5", "0.499", "0.23", "0.46"])),
        ("purity", lambda r, n: f"{r.random():.2f}"),
        ("block", lambda r, n: f"{r.choice('AB')}{r.randint(1, 9)}"),
        ("icd10", lambda r, n: f"C34.{r.randint(0, 9)}"),
        ("study_id", lambda r, n: r.choice(["NCT01", "NCT02", "NCT03"])),
        ("read_by", lambda r, n: r.choice(["Ann", "Bo", "Cy", "Di", "Ed", "Flo"])),
        ("patient_status", lambda r, n: r.choice(["alive", "dead", "lost"])),
        ("lymph", lambda r, n: str(int(r.expovariate(0.3)))),
        ("HER2", lambda r, n: r.choice(["0", "1+", "2+", "3+", "2+ FISH"])),
        ("uuid", lambda r, n: str(UUID(int=r.getrandbits(128)))),
    ],
)
def test_columns_that_are_not_patients(name, make, count):
    assert not column_groups_like_patients(name, *column(make, count))


@pytest.mark.parametrize(("count", "people"), [(40, 10), (200, 20), (200, 100), (100, 80)])
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("study_id", lambda r, n: str(n * 7)),
        ("Patienten-Nr", lambda r, n: str(r.randint(1, 9999))),
        ("hospital_number", lambda r, n: f"H{n + 100000}"),
        ("who", lambda r, n: f"x{n}"),
        ("x", lambda r, n: str(UUID(int=r.getrandbits(128)))),
        ("k", lambda r, n: str(n * 37 % 997)),
        ("nom", lambda r, n: "".join(r.choices("abcdefgh", k=7))),
        ("block_id", lambda r, n: f"S19-{n}-A1"),
    ],
)
def test_columns_that_are_patients(name, make, count, people):
    assert column_groups_like_patients(name, *column(make, count, people))


@pytest.mark.parametrize(
    ("pattern", "stem"),
    [
        ("patient_{p:03}_node_{k}", "patient_000"),
        ("HE{n}_case{p}", "case0"),
        ("S19-{p:05}-A{k}", "S19-00000"),
        ("C3L-{p:05}-2{k}", "C3L-00000"),
        ("{p}{letter}", "0"),
        ("K{p:02}S{k}", "K00"),
        ("site1_{p}_{k}", "site1_0"),
        ("tumor_{n:03}", None),
        ("slide{n}", None),
        ("S{year}-{serial}", None),
        ("20{year}-03-{day}_{n}", None),
        ("batch{p}_{k}", None),
        ("{label}_{n}", None),
        ("{city}_{n}", None),
        ("{hash:032x}", None),
        ("{uuid}", None),
        ("{short}", None),
        ("{n}_HE_20x", None),
    ],
)
def test_stems_of_slide_ids(pattern, stem):
    rng, labels = random.Random(0), {}
    for n in range(120):
        label, bits = rng.choice("ab"), rng.getrandbits(128)
        fields = {"n": n, "p": n // 3, "k": n % 3, "letter": "abc"[n % 3], "label": label}
        fields |= {"year": 10 + n % 12, "serial": bits % 99999, "day": 10 + n % 9, "hash": bits}
        fields |= {"uuid": UUID(int=bits), "short": "".join(rng.choices("abcxyz0123456", k=6))}
        city = ["Leeds", "Oslo", "Rome", "Bern", "Graz", "Nice"][n % 6]
        labels[pattern.format(**fields, city=city)] = label
    stems = stem_groups_like_patients(labels)
    assert (stems and next(iter(stems.values()))) == stem


def test_stems_stop_arrays_too(tmp_path):
    ids = [f"patient_{n // 2}_node_{n % 2}" for n in range(12)]
    given = {"bags": np.arange(12.0).reshape(12, 1, 1), "labels": [0, 1] * 6, "cache": tmp_path}
    with pytest.raises(InputError, match="share 'patient_0'"):
        cohort_from_arrays(**given, ids=ids)
    assert len(set(cohort_from_arrays(**given, ids=ids, patients=ids).patients)) == 12


def test_no_accepted_run_has_a_person_in_two_sets(read):
    names = ["patient_id", "Subject", "MRN", "person_id", "Patient Identifier", "donor", "pt id"]
    names += ["study_id", "submitter_id", "who", "pseudonym", "animal", "record", "Fall-Nr", "x1"]
    styles = [
        ["P{:03}", "p{}", "P-{:03}", "p_{:02}.", " P {} "],
        ["{:06}", "{}", "{}.0"],
        ["AB-19-{:04}", "ab19_{}", "AB 19/{:04}"],
    ]
    settings = Settings().updated({"split.repeats": 1, "split.folds": 3})
    accepted = 0
    for seed in range(150):
        rng = random.Random(seed)
        people = rng.choice([10, 15, 20, 30, 45])
        owners = [*range(people), *rng.choices(range(people), k=N - people)]
        rng.shuffle(owners)
        spellings = rng.choice(styles)[: rng.choice([1, 5])]
        columns = {
            "label": ["ab"[who % 2] for who in owners],
            "age": [str(rng.randint(40, 80)) for _ in owners],
            rng.choice(names): [rng.choice(spellings).format(who + 1) for who in owners],
        }
        if rng.random() < 0.5:
            columns[rng.choice(["case_id", "accession"])] = [f"A{n}" for n in range(N)]
        columns = dict(rng.sample(list(columns.items()), len(columns)))
        try:
            cohort = read(columns)
        except InputError as error:
            assert "--patient-column" in str(error), seed  # noqa: PT017
            assert "'age'" not in str(error), seed  # noqa: PT017
            continue
        accepted += 1
        for split in make_splits(cohort, settings):
            sets = [{owners[bag] for bag in bags} for bags in split.parts.values()]
            assert sum(map(len, sets)) == people, (seed, list(columns))
    assert accepted > 50
