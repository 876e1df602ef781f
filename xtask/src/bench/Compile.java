import java.nio.file.Files;
import java.nio.file.Path;
import javax.tools.ToolProvider;

/** Runs javac on a generated file, without end. */
public class Compile {
  public static void main(String[] arguments) throws Exception {
    StringBuilder source = new StringBuilder("import java.util.*; import java.util.stream.*;\n");
    for (int n = 0; n < 100; n++) {
      source.append("class Rank" + n + " { Map<Integer, List<String>> of(List<String> rows) {");
      source.append("return rows.stream().sorted(Comparator.comparing(row -> row.length() + " + n + "))");
      source.append(".collect(Collectors.groupingBy(String::length)); } }\n");
    }
    Files.writeString(Path.of("Ranks.java"), source);
    while (ToolProvider.getSystemJavaCompiler().run(null, null, null, "Ranks.java") == 0) {}
  }
}
