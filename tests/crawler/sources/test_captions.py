from crawler.sources.captions import CaptionMatcher
from curation.roster import Roster
from tests.support.http_server import import_roster_text


def test_caption_matcher_finds_complete_names_outside_credits(project):
    import_roster_text(
        project, "name,aliases\nAnn Lee,\nAnn Lee Smith,\nJosé Paz,Pepe Paz\n山田太郎,\nBolade Ojo,\nสมชาย,\n"
    )
    with project.catalog.read() as connection:
        find_names = CaptionMatcher(Roster(connection)).find_names
    assert find_names("Bo\u0323\u0301lade\u0301 Ojo และสมชายที่บ้าน") == ["Bolade Ojo", "สมชาย"]
    assert find_names("ANN LEE's day with jose_paz") == ["Ann Lee", "José Paz"]
    assert find_names("Ann Lee Smith") == ["Ann Lee Smith"]
    assert find_names("Joann Leeds") == []
    assert find_names("Pepe Paz. Photo by Ann Lee") == ["Pepe Paz"]
    assert find_names("会見する山田太郎さん") == ["山田太郎"]


def test_caption_matcher_distinguishes_accents_and_vowel_signs(project):
    import_roster_text(project, "name,aliases\nराम शर्मा,\nरमा शर्मा,\nLê Thúy,\nLê Thủy,\nZoë Day,Zoe Day\n")
    with project.catalog.read() as connection:
        find_names = CaptionMatcher(Roster(connection)).find_names
    assert [find_names(text) for text in ("रमा शर्मा आज", "रोमा शर्मा")] == [["रमा शर्मा"], []]
    assert [find_names(text) for text in ("LÊ THỦY", "Le Thuy", "Zoé Day")] == [["Lê Thủy"], [], ["Zoë Day"]]
