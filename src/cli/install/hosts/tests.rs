use super::*;
use crate::cli::output;

fn read(content: &str) -> Vec<String> {
    let shown = |host: &Host| {
        let Host { target, name, parents, labels, depth, .. } = host;
        format!("{target} {name} [{}] [{}] {depth}", parents.join(" "), output::labels(labels))
    };
    parse(content, &[]).unwrap_or_else(|fault| panic!("{fault}: {content}")).hosts.iter().map(shown).collect()
}

#[test]
fn a_table_reads_the_same_however_a_spreadsheet_saved_it() {
    for content in [
        "host,name,parent,labels\npi@a:2222,shop,hub,\"x=1,y=2\"\nb,hub,,",
        "sep=;\nHosts;;;\n;;;\nHOST;Name;Parent;Labels\npi@a:2222;shop;hub;x=1, y=2\n;;;\nb;hub\n;;;\n",
        "Shops, May\n\n\"Labels\"\t\"Host name\"\tCity\tParent\tCluster\nx=1 y=2\t pi@a:2222\u{a0}\t\"O\nslo\"\thub\tshop\n\tb\t\t\thub",
        "# host, name, parent, labels\npi@a:2222, \"shop\", hub, x=1;y=2,,\n# it's \"old\nb, hub",
    ] {
        assert_eq!(read(content), ["pi@a:2222 shop [hub] [x=1,y=2] 1", "b hub [] [] 0"], "{content}");
    }
    let warnings = parse("Shops\nhost,lables\na,x=1", &[]).unwrap().warnings.join("\n");
    assert!(warnings.contains("\"lables\" is ignored") && warnings.contains("line 1 is above"), "{warnings}");
}

#[test]
fn a_plain_list_names_each_cluster_after_its_host() {
    let found = read("# hosts\n\n a.example # first\n\"10.0.0.7\";;\nann@b:22\nb:2200\n[fd00::1]:23\nfd00::2\n");
    let names: Vec<_> = found.iter().map(|host| host.split(' ').nth(1).unwrap()).collect();
    assert_eq!(names, ["a.example", "10.0.0.7", "b", "b-2200", "fd00--1-23", "fd00--2"]);
    assert_eq!(read("Host\na\nb"), read("a\nb"));
}

#[test]
fn nothing_that_ssh_or_a_shell_would_act_on_is_a_host() {
    for host in
        ["-v", "-oA=b", "-l@a", "u@-v", "a b", "a;b", "$(a)", "`a`", "a|b", "a%h", "a'", "a:b", "a:0", "@a", "[a b]"]
    {
        assert!(host.parse::<Target>().is_err(), "{host}");
    }
}

#[test]
fn a_fault_names_its_line_and_its_cause() {
    for (content, cause) in [
        ("# none\n", "it names no host"),
        ("My shops\na", "line 1: \"My shops\" is not a host"),
        ("a,shop-1", "a table needs a heading"),
        ("ann:secret@a", "\"...@a\" is not a host"),
        ("192168100101", "is not a host"),
        ("a\n\nu@A", "line 3: the host a is on line 1 too"),
        ("host,name\n\na,x\n\n# b\nb,x", "line 6: the name x is on line 3 too"),
        ("host,name\n,x", "line 2: it has no host"),
        ("host,name\na,Shop 1", "not a cluster name"),
        ("host,name\na,root", "the root's own"),
        ("host,labels\na,x=1,y=2", "more cells than the heading"),
        ("host,labels\na,east", "not a label"),
        ("host,parent\na,$(b)", "line 2: "),
        ("host,hostname\na,b", "means the same"),
        ("a,x\nhost,name\nz,y", "line 1 looks like a host"),
        ("host,note\na,\"old\nb,new", "line 2: a double quote is not closed"),
        ("host,parent\na,b\nb,a", "form a loop"),
    ] {
        let fault = parse(content, &[]).unwrap_err();
        assert!(fault.contains(cause) && !fault.contains("secret"), "{content:?}: {fault}");
    }
}
